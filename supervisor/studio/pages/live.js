// Keeps a page as it is now. A page reads what can change through `watch`, which asks again until the page is left.

import { button, isOccupied } from "./actions.js";
import { Refused, Unanswered, get } from "./api.js";
import { fill, h, one, refresh } from "./dom.js";

/** How soon a part that is changed in place is asked for again, at first. */
const SOONEST_MS = 50;
const USUAL_MS = 1000;
/** An answer that is slow to make is asked for less often, so that it takes a fifth of the time at most. */
const REST = 4;

/** @param {unknown} answer */
const textOf = (answer) => JSON.stringify(answer instanceof Refused ? answer.problem : answer);

/**
 * Gives a route's answer. When that changes, the page is drawn anew, or else `show` is called with the new one.
 * @param {Parameters<typeof get>} request
 * @param {AbortSignal} left
 * @param {(answer: any) => unknown} [show]
 */
export async function watch(request, left, show) {
  const first = await get(...request).catch((error) => error);
  if (first instanceof Error) {
    poll(request, left, textOf(first));
    throw first;
  }
  poll(request, left, textOf(first), show);
  return first;
}

/**
 * @param {Parameters<typeof get>} request
 * @param {AbortSignal} left
 * @param {string} known
 * @param {(answer: any) => unknown} [show] If it returns false, there is nothing more to wait for.
 */
async function poll(request, left, known, show) {
  for (let wait = show ? SOONEST_MS : USUAL_MS, took = 0; ; wait = Math.min(wait * 1.3, USUAL_MS)) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(wait, REST * took)));
    if (left.aborted) return;
    if (document.hidden) continue;
    const began = performance.now();
    const answer = await get(...request).catch((error) => error);
    if (left.aborted) return;
    one("#away").hidden = !(answer instanceof Unanswered);
    if (answer instanceof Unanswered) continue;
    took = performance.now() - began;
    if (textOf(answer) === known) continue;
    if (show && !(answer instanceof Error)) {
      known = textOf(answer);
      if (show(answer) === false) return;
    } else if (!isOccupied()) {
      return refresh();
    }
  }
}

/**
 * Fills a list with its first page, and gives a button for the next. Null if the list is empty.
 * @template T
 * @param {HTMLElement} list
 * @param {Parameters<typeof get>} request
 * @param {(item: T) => HTMLElement} draw
 * @param {AbortSignal} [left] With this, the first page is watched.
 */
export async function paged(list, [route, query], draw, left) {
  /** @type {string | null} */
  let before = null;
  const [errors, footer] = [h("div"), h("div.stack")];
  const extend = async () => {
    /** @type {{ items: T[], next: string | null }} */
    const page = await (left && before === null ? watch([route, query], left) : get(route, { ...query, before }));
    const added = page.items.map(draw);
    list.append(...added);
    if (before !== null) added[0]?.querySelector("a")?.focus();
    before = page.next;
    footer.hidden = before === null;
  };
  await extend();
  return list.childElementCount ? fill(footer, errors, h("div", button("Show older", errors, extend))) : null;
}
