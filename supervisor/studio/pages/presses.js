// Drops a press that was meant for something else: the rest of a double click, a key that is held down, or a click on a
// control that has appeared under a pointer at rest.

import { say } from "./dom.js";

/** A hand that clicks twice moves less than this in between. */
const RESTING_PIXELS = 6;
/** Clicks that follow one another faster than this belong together. */
const PAUSE_MS = 700;

/** @typedef {{ clientX: number, clientY: number }} Point */

/**
 * Where the pointer was last seen.
 * @type {Point | null}
 */
let pointer = null;

/**
 * The last click or redrawing, for as long as the pointer stays where it was then.
 * @type {{ at: Point, control: Element | null, time: number, wasDropped: boolean } | null}
 */
let rest = null;

/** @type {(a: Point, b: Point) => boolean} */
const isNear = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) <= RESTING_PIXELS;

/** @param {MouseEvent} event */
function notePointer({ clientX, clientY }) {
  pointer = { clientX, clientY };
  if (rest && !isNear(rest.at, pointer)) rest = null;
}

/** Call this when the page has been drawn anew: the operator did not aim at whatever is under the pointer now. */
export function noteRedrawing() {
  if (pointer) rest = { at: pointer, control: null, time: rest?.time ?? -Infinity, wasDropped: false };
}

/** @param {MouseEvent} event */
function screenClick(event) {
  // A key or a script makes a click that has no count, and no place.
  if (event.detail === 0) return;
  notePointer(event);
  const control = /** @type {Element} */ (event.target).closest("button, label:has([type=checkbox])");
  let isDropped = false;
  if (control && rest) {
    const isNew = control !== rest.control;
    const isQuick = event.timeStamp - rest.time < PAUSE_MS;
    // A label passes its click on to its checkbox, which is no repeat.
    const isRepeat = isQuick && (control.matches("button") || rest.wasDropped);
    isDropped = isNew || isRepeat;
    if (isNew && !isQuick) say("The page changed under the pointer, so that click did nothing. Look, and click again.");
  }
  rest = { at: event, control, time: event.timeStamp, wasDropped: isDropped };
  if (isDropped) {
    event.preventDefault();
    event.stopPropagation();
  }
}

/** @param {KeyboardEvent} event */
function screenKey(event) {
  const isTyping = event.target instanceof HTMLTextAreaElement;
  if (event.repeat && event.key === "Enter" && !isTyping) event.preventDefault();
}

export function screenPresses() {
  addEventListener("pointermove", notePointer, { capture: true });
  addEventListener("click", screenClick, { capture: true });
  addEventListener("keydown", screenKey, { capture: true });
}
