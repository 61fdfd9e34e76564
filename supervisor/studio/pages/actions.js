// Whatever the operator asks for goes through here. One action runs at a time, shows that it does, and says why it failed.

import { Refused, hasCode } from "./api.js";
import { fill, go, h, one } from "./dom.js";
import { problem } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */

/** The codes with which Studio says that what was shown has changed, or is gone. */
const OUT_OF_DATE = [
  "FileChanged",
  "ProposalStale",
  "RunCheckpointInvalid",
  "StudioNotFound",
  "WorkspaceRecordNotFound",
];

class OutOfDate extends Refused {}

let isAtWork = false;

/** Whether drawing the page anew would take something away from the operator. */
export const isOccupied = () => isAtWork || document.querySelector("dialog, .out-of-date") !== null;

/** @param {unknown} error */
export function failure(error) {
  if (!(error instanceof Refused)) return problem({ code: "", message: String(error), hint: "Load the page again." });
  const element = problem(error.problem);
  if (error instanceof OutOfDate) {
    const redraw = () => {
      element.closest("dialog")?.close();
      go(location.hash);
    };
    element.append(h("div.out-of-date", h("button", { type: "button", click: redraw }, "Show it as it is now")));
  }
  return element;
}

let waits = 0;

/**
 * Shows a bar at the top of the window for as long as some work takes.
 * @template T
 * @param {() => T | Promise<T>} work
 */
export async function withProgress(work) {
  one("#progress").hidden = ++waits === 0;
  try {
    return await work();
  } finally {
    one("#progress").hidden = --waits === 0;
  }
}

/**
 * @param {HTMLElement} control
 * @param {HTMLElement} errors
 * @param {() => unknown} work
 */
async function attempt(control, errors, work) {
  if (isAtWork) return;
  isAtWork = true;
  // `disabled` would take the keyboard's focus away.
  control.ariaDisabled = "true";
  fill(errors);
  await withProgress(work).catch((error) => fill(errors, failure(error)));
  control.ariaDisabled = null;
  isAtWork = false;
}

/**
 * @param {string} label
 * @param {HTMLElement} errors
 * @param {() => unknown} work
 * @param {"primary" | "bad" | ""} [kind]
 */
export function button(label, errors, work, kind = "") {
  const element = h("button", { type: "button", class: kind }, label);
  element.addEventListener("click", () => attempt(element, errors, work));
  return element;
}

/**
 * Sends an action that names the version on the screen. If that is out of date, the refusal comes with a button that
 * draws the page again. It never does so by itself, which would put another version where this one was.
 * @template T
 * @param {() => Promise<T>} send
 */
export async function asShown(send) {
  try {
    return await send();
  } catch (error) {
    throw hasCode(error, ...OUT_OF_DATE) ? new OutOfDate(/** @type {Refused} */ (error).problem) : error;
  }
}

/**
 * @param {string} label
 * @param {Child[]} fields
 * @param {() => unknown} work
 * @param {Child} [others] More buttons.
 */
export function form(label, fields, work, others) {
  const [errors, send] = [h("div"), h("button.primary", label)];
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    attempt(send, errors, work);
  };
  return h("form.stack", { submit }, ...fields, errors, h("div.row", send, others));
}

/**
 * What was typed into dialogs that were dismissed. It is there again when one is opened anew.
 * @type {Map<string, string>}
 */
const unsent = new Map();
addEventListener("beforeunload", (event) => unsent.size && event.preventDefault());

/**
 * A form that stays open until its work has succeeded, or it is dismissed.
 *
 * The key that opened it must not confirm it too. So the focus starts in a field that has yet to be filled in, or else on
 * the title.
 * @param {string} title
 * @param {string} label
 * @param {Child[]} fields
 * @param {() => unknown} work
 */
export function dialog(title, label, fields, work) {
  const element = h("dialog.card", { "aria-label": title });
  element.addEventListener("close", () => element.remove());
  const cancel = h("button", { type: "button", click: () => element.close() }, "Cancel");
  const key = `${location.hash.split("/")[2]} ${title}`;
  const finish = async () => {
    await work();
    unsent.delete(key);
    element.close();
  };
  const heading = h("h2", { tabindex: -1 }, title);
  document.body.append(fill(element, form(label, [heading, ...fields], finish, cancel)));
  const text = element.querySelector("textarea");
  if (text) {
    text.value = unsent.get(key) ?? text.value;
    text.addEventListener("input", () => (text.value.trim() ? unsent.set(key, text.value) : unsent.delete(key)));
  }
  const first = /** @type {HTMLElement | null} */ (element.querySelector("[required]")) ?? heading;
  first.autofocus = true;
  element.showModal();
}
