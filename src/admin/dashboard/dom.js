// Builds elements. Tags and URLs come from strangers, so text is only ever set as text.

/**
 * @typedef {false | "" | null | undefined} Nothing
 * @typedef {Node | string | Nothing} Child
 */

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 */
export function find(selector, type) {
  const node = document.querySelector(selector);
  if (node instanceof type) return node;
  throw new TypeError(`${selector} is not an ${type.name}`);
}

/** @param {string} id */
export const byId = (id) => find(`#${id}`, HTMLElement);
/** @param {string} id */
export const input = (id) => find(`#${id}`, HTMLInputElement);

/**
 * Builds an element from "name.class.class" and children, which are nodes or text; falsy ones are skipped.
 * @param {string} selector
 * @param {...(Child | Child[])} children
 */
export function element(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const node = document.createElement(name);
  if (classes.length > 0) node.className = classes.join(" ");
  for (const child of children.flat()) {
    if (child instanceof Node) node.append(child);
    else if (child) node.appendChild(document.createTextNode("")).textContent = child;
  }
  return node;
}

/**
 * Replaces an element's children only if they changed, so that a poll leaves focus and selections alone.
 * @param {string} id
 * @param {...(Child | Child[])} children
 */
export function show(id, ...children) {
  const [target, fresh] = [byId(id), [...element("div", ...children).childNodes]];
  const old = target.childNodes;
  if (old.length !== fresh.length || fresh.some((node, index) => !node.isEqualNode(old[index]))) {
    target.replaceChildren(...fresh);
  }
}

/**
 * Each cell knows its heading, since a narrow screen shows it there.
 * @param {string[]} headings
 * @param {(Child | Child[])[][]} rows
 */
export function table(headings, rows, whenEmpty = "") {
  if (rows.length === 0) return element("p.empty", whenEmpty);
  /** @type {(content: Child | Child[], column: number) => HTMLElement} */
  const cell = (content, column) => {
    const node = element("td", content);
    node.dataset.heading = headings[column];
    return node;
  };
  return element(
    "table",
    element("thead", element("tr", headings.map((heading) => element("th", heading)))),
    element("tbody", rows.map((cells) => element("tr", cells.map(cell)))),
  );
}

/** @param {([string, Child | Child[]] | Nothing)[]} pairs */
export const facts = (pairs) => pairs.flatMap((pair) => (pair ? [element("dt", pair[0]), element("dd", pair[1])] : []));

/**
 * @param {number | null} fraction
 * @param {string} label
 */
export function meter(fraction, label) {
  const bar = Object.assign(element("progress"), { value: fraction || 0, ariaHidden: "true" });
  return element("span.meter", bar, label);
}

/** @param {string} pattern */
export const routeName = (pattern) =>
  pattern === "none" ? element("span.muted", "unrouted paths") : element("code", pattern);

/** @param {string} text */
export function time(text) {
  const date = new Date(text);
  const today = date.toDateString() === new Date().toDateString();
  const node = element("time", today ? date.toLocaleTimeString() : date.toLocaleString());
  return Object.assign(node, { dateTime: text, title: text });
}

/**
 * @param {string} title
 * @param {string} text
 * @param {string} action
 * @returns {Promise<boolean>}
 */
export function confirmed(title, text, action) {
  const dialog = find("#confirm", HTMLDialogElement);
  show("confirm-title", title);
  show("confirm-text", text);
  show("confirm-yes", action);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/**
 * @param {string} id
 * @param {() => Promise<void>} action
 */
export function onSubmit(id, action) {
  const form = byId(id);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    await action().finally(() => (form.ariaBusy = "false"));
  });
}
