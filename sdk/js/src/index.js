export { confine } from "./confine.js";
export { ToubaError } from "./errors.js";
export { Sandbox } from "./sandbox.js";
export { Secret } from "./secrets.js";
