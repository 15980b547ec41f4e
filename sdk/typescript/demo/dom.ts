// Building and updating the page. Text only ever becomes text nodes.

export type Child = Node | string | false | undefined;

interface Traits {
  class?: string;
  /** Tells a list's items apart, so that each keeps its element. */
  key?: string;
  title?: string;
  style?: Record<`--${string}`, string | number>;
  disabled?: boolean;
  onclick?: () => void;
}

export function h(tag: string, traits: Traits, ...children: Child[]): HTMLElement {
  const element = document.createElement(tag);
  if (traits.class) element.className = traits.class;
  if (traits.key) element.dataset.key = traits.key;
  if (traits.title) element.title = traits.title;
  for (const [name, value] of Object.entries(traits.style ?? {})) {
    element.style.setProperty(name, String(value));
  }
  element.toggleAttribute("disabled", traits.disabled ?? false);
  element.onclick = traits.onclick ?? null;
  element.append(...toNodes(children));
  return element;
}

/** Each path is its class and its outline, on a grid of 24. */
export function svg(className: string, ...paths: [string, string][]): SVGElement {
  const make = (tag: string, attributes: Record<string, string>) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  };
  const picture = make("svg", { class: className, viewBox: "0 0 24 24", "aria-hidden": "true" });
  picture.append(...paths.map(([part, d]) => make("path", { class: part, d })));
  return picture;
}

export function byId(id: string): HTMLElement {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** Changes only what differs, so that focus, clicks under way and animations survive. */
export function show(id: string, ...children: Child[]): void {
  updateChildren(byId(id), toNodes(children));
}

function updateChildren(parent: Node, wanted: Node[]): void {
  const spare = new Set<Node>(parent.childNodes);
  const nodes = wanted.map((node) => {
    const old = [...spare].find((old) => identity(old) === identity(node));
    if (!old) return node;
    spare.delete(old);
    update(old, node);
    return old;
  });
  for (const old of spare) parent.removeChild(old);
  nodes.forEach((node, index) => {
    const present = parent.childNodes[index] ?? null;
    if (present !== node) parent.insertBefore(node, present);
  });
}

function update(old: Node, wanted: Node): void {
  if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
  if (!(old instanceof HTMLElement && wanted instanceof HTMLElement)) return;
  for (const { name } of [...old.attributes]) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The page's policy forbids the attribute, but not the property.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  old.onclick = wanted.onclick;
  updateChildren(old, [...wanted.childNodes]);
}

function identity(node: Node): string {
  if (node instanceof SVGElement) return `svg ${node.classList.value}`;
  return node instanceof HTMLElement ? `${node.tagName} ${node.dataset.key ?? ""}` : "text";
}

function toNodes(children: Child[]): Node[] {
  const present = children.filter((child) => child !== false && child !== undefined);
  return present.map((child) => (typeof child === "string" ? new Text(child) : child));
}
