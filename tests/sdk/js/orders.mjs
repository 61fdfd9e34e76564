// Tools that another module confines.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { RATE } from "./rate.mjs";

export class SoldOut extends Error {}

export const total = ({ prices }) => prices.reduce((sum, price) => sum + price * RATE, 0);

export function fail(isSold) {
  throw isSold ? new SoldOut("no order 12") : new RangeError("no order 12");
}

export const rest = (milliseconds) => sleep(milliseconds, "rested");

export const read = (name) => readFileSync(name, "utf8");

export const others = { total: () => "another" };

export const help = () => "load it with require('./credentials.json')";

/** It is wrapped as Prettier would. */ export const wrapped =
  async (price) => `${price * RATE} ${(await import("./unit.mjs")).UNIT} ${CURRENCY}`;
const CURRENCY = "EUR";

export class Admin {
  fail = () => "a field";
}
