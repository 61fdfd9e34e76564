// The only way in which a page is built. No text is ever read as markup, and the content security policy forbids it too.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */

/** What cannot be seen, or steers the display: all control and format characters but tabs and line feeds. */
export const UNSEEN = /((?![\t\n])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;

/**
 * @param {Child[]} children
 * @returns {(Node | string)[]}
 */
function nodes(children) {
  /** @type {(child: Leaf) => (Node | string)[]} */
  const convert = (child) => {
    if (child instanceof Node) return [child];
    if (child === false || child === null || child === undefined) return [];
    return String(child)
      .split(UNSEEN)
      .map((part, index) => (index % 2 ? h("span.escape", `\\u{${part.codePointAt(0)?.toString(16)}}`) : part));
  };
  return children.flat(2).flatMap(convert);
}

/**
 * Makes an element, as in `h("a.quiet", { href }, "text")`. A function among the attributes is a listener.
 * @template {string} Tag
 * @param {Tag} selector
 * @param {Child | Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} [first]
 * @param {Child[]} rest
 * @returns {HTMLElementTagNameMap[(Tag extends `${infer Name}.${string}` ? Name : Tag) & keyof HTMLElementTagNameMap]}
 */
export function h(selector, first, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = /** @type {any} */ (document.createElement(tag));
  const hasAttributes = first?.constructor === Object;
  for (const [name, value] of Object.entries(hasAttributes ? first : {})) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.classList.add(...classes);
  return fill(element, hasAttributes ? null : /** @type {Leaf} */ (first), ...rest);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** @param {string} selector */
export const one = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * A page's address.
 * @param {(string | number)[]} parts
 */
export const to = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** Draws the page again, from what the server has now. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** The page that is being left stays in sight until the next has loaded. Nothing more can be done on it. */
export function disableButtons() {
  for (const button of one("main").querySelectorAll("button")) button.disabled = true;
}

/** @param {string} address */
export function go(address) {
  disableButtons();
  if (location.hash === address) refresh();
  else location.assign(address);
}

/** @type {ReturnType<typeof setTimeout> | undefined} */
let saying;

/** @param {string} text */
export function say(text) {
  clearTimeout(saying);
  fill(one("#said"), text);
  saying = setTimeout(() => fill(one("#said")), 6000);
}
