// Building the page. Text only ever becomes text nodes.

/** @typedef {Node | string} Child */
/** @typedef {Record<string, string | number>} Attributes */

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => HTMLElement} */
export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {<E extends Element>(element: E, attributes: Attributes, children: Child[]) => E} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  for (const child of children) element.append(child);
  return element;
}

/** @param {string} selector */
export const find = (selector) =>
  /** @type {HTMLInputElement} */ (document.querySelector(selector));

/**
 * Leaves what is unchanged alone, so that a selection or the focus outlasts a refresh.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function show(parent, ...children) {
  for (const [index, child] of children.entries()) {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) continue;
    else if (isSameContainer(old, child)) show(old, ...child.children);
    else old.replaceWith(child);
  }
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
}

/** @type {(a: Element, b: Element) => boolean} */
const isSameContainer = (a, b) =>
  [a, b].every((it) => it.childNodes.length === it.children.length) &&
  a.cloneNode().isEqualNode(b.cloneNode());

/** @type {(heads: string[], rows: Child[][], ifEmpty: string) => HTMLElement} */
export function table(heads, rows, ifEmpty) {
  if (rows.length === 0) return note(ifEmpty);
  const row = (/** @type {Child[]} */ cells, tag = "td") =>
    html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  const body = fill(
    html("tbody"),
    {},
    rows.map((cells) => row(cells)),
  );
  return html("table", {}, html("thead", {}, row(heads, "th")), body);
}

/** @type {(title: Child[], ...body: Child[]) => HTMLElement} */
export const card = (title, ...body) =>
  html("article", { class: "card" }, html("h2", {}, ...title), ...body);

/** @param {string} text */
export const note = (text) => html("p", { class: "note" }, text);

/** @type {(text: string, tone?: string) => HTMLElement} */
export const badge = (text, tone = "") => html("span", { class: `badge ${tone}` }, text);

/** @type {(view: string, name: string, cursor?: string) => string} */
export const address = (view, name, cursor = "") =>
  `#${view}?${new URLSearchParams(cursor ? { name, cursor } : { name })}`;

/** @type {(view: string, name: string) => HTMLElement} */
export const link = (view, name) => html("a", { href: address(view, name) }, name);

/** @type {(view: string, name: string, cursor: string, next?: string) => HTMLElement} */
export const pager = (view, name, cursor, next) =>
  html(
    "div",
    { class: "pager" },
    ...(cursor ? [html("a", { href: address(view, name) }, "First page")] : []),
    ...(next ? [html("a", { href: address(view, name, next) }, "Next page")] : []),
  );

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const quantity = (value) => (Number.isFinite(value) ? compact.format(value) : "–");

/** @param {number} seconds */
export function duration(seconds) {
  if (!Number.isFinite(seconds) || seconds === 0) return quantity(seconds);
  if (seconds < 1e-3) return `${quantity(seconds * 1e6)} µs`;
  return seconds < 1 ? `${quantity(seconds * 1e3)} ms` : `${quantity(seconds)} s`;
}

/**
 * A `ts` below 10^15 is a writer's own counter, not a time.
 * @param {string} micros
 */
export function moment(micros) {
  const isTime = Number(micros) >= 1e15 && Number(micros) < 2 ** 53;
  const text = isTime ? new Date(Number(micros) / 1000).toISOString().slice(0, 19) : micros;
  return html("time", { title: micros }, isTime ? `${text.replace("T", " ")} UTC` : text);
}
