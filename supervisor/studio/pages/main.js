// Chooses the page by the address, and keeps the frame around it.

import { failure, form, withProgress } from "./actions.js";
import { Unanswered, hasCode, hasToken, keepToken } from "./api.js";
import { approvalsPage, countApprovals } from "./approvals.js";
import { commandsPage } from "./commands.js";
import { disableButtons, fill, h, one, refresh } from "./dom.js";
import { hostPage } from "./host.js";
import { noteRedrawing, screenPresses } from "./presses.js";
import { projectPage, projectsPage } from "./projects.js";
import { safetyPage } from "./safety.js";
import { empty, field, notice, worded } from "./widgets.js";

/** @typedef {(parts: string[], left: AbortSignal) => Promise<HTMLElement>} Page */

/** @type {Map<string, Page>} */
const PAGES = new Map([
  ["projects", (parts, left) => (parts.length ? projectPage(parts, left) : projectsPage())],
  ["approvals", approvalsPage],
  ["commands", commandsPage],
  ["host", hostPage],
  ["safety", safetyPage],
]);

let visit = new AbortController();

/** @param {boolean} isNew The address has changed. */
async function draw(isNew) {
  if (location.hash.startsWith("#token=")) {
    keepToken(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/projects");
  }
  if (isNew) disableButtons();
  visit.abort();
  const { signal } = (visit = new AbortController());
  let content, section;
  try {
    const [first, ...parts] = location.hash.slice(2).split("/").map(decodeURIComponent);
    section = first || "projects";
    const page = PAGES.get(section) ?? (async () => empty("There is no such page", "Choose one above."));
    // This also tells any page when Studio has gone, and when it is back.
    if (hasToken() && section !== "approvals") countApprovals(signal);
    content = hasToken() ? await withProgress(() => page(parts, signal)) : tokenPage(false);
    one("#away").hidden = true;
  } catch (error) {
    const isLocked = hasCode(error, "StudioTokenInvalid");
    one("#away").hidden = !(error instanceof Unanswered);
    const again = h("div", h("button", { click: refresh }, "Try again"));
    content = isLocked ? tokenPage(true) : h("div.stack", h("h1", "This page cannot be shown"), failure(error), again);
  }
  if (signal.aborted) return;

  const [main, focused] = [one("main"), document.activeElement?.getAttribute("href")];
  const hadFocus = main.contains(document.activeElement);
  fill(main, content);
  noteRedrawing();
  document.title = `${main.querySelector("h1")?.textContent ?? "Touba"} · Studio`;
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  // The link that was followed keeps the focus, if it is still there.
  const same = [...main.querySelectorAll("a")].find((link) => hadFocus && link.getAttribute("href") === focused);
  const wanted = /** @type {HTMLElement | null} */ (main.querySelector("[autofocus]")) ?? same;
  if (wanted || isNew || hadFocus) (wanted ?? main).focus({ preventScroll: !wanted });
  if (isNew && !same) scrollTo(0, 0);
}

/** @param {boolean} wasRefused */
function tokenPage(wasRefused) {
  const token = h("input", { type: "password", required: true, autofocus: true, autocomplete: "off" });
  const unlock = () => {
    keepToken(token.value.replace(/^http:.*#token=/, ""));
    refresh();
  };
  return h(
    "div.stack.prose",
    h("h1", "Studio needs its token"),
    h("p", worded("Paste the link that `touba studio` printed, or the value of `TOUBA_STUDIO_TOKEN`.")),
    wasRefused && notice("bad", "That token was refused. Unless you set one, Studio makes another at each start."),
    form("Unlock", [field("Token", token)], unlock),
  );
}

const theme = /** @type {HTMLSelectElement} */ (one("#theme"));
document.documentElement.dataset.theme = theme.value = localStorage.getItem("theme") ?? "";
theme.addEventListener("change", () =>
  localStorage.setItem("theme", (document.documentElement.dataset.theme = theme.value)),
);
one("#skip").addEventListener("click", () => one("main").focus());
addEventListener("hashchange", () => draw(true));
addEventListener("refresh", () => draw(false));
screenPresses();
draw(false);
