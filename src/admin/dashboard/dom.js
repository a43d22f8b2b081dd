// Formats values and builds elements. Tags and URLs come from strangers, so text is only ever set as text.

/** @import { Format } from "./charts.js" */

// Formatting

/** @type {(format: (value: number) => string) => Format} */
const orDash = (format) => (value) => (value != null && Number.isFinite(value) ? format(value) : "–");
/** @param {number} value */
export const rounded = (value) => Number(value.toPrecision(value < 100 ? 2 : 3));
export const count = orDash(new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format);
export const percent = orDash((value) => `${Math.floor(value * 1000 + 1e-9) / 10}%`);
/** @type {(number: number, noun: string) => string} */
export const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const duration = orDash((seconds) => {
  if (seconds === 0) return "0 ms";
  if (seconds < 0.000995) return `${rounded(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${rounded(seconds * 1e3)} ms`;
  if (seconds < 120) return `${rounded(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${rounded(seconds / 3600)} h`;
});

export const bytes = orDash((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${rounded(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

// Building the page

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
 * @param {string[]} headings
 * @param {(Child | Child[])[][]} rows
 */
export function table(headings, rows, whenEmpty = "") {
  if (rows.length === 0) return element("p.empty", whenEmpty);
  /** @type {(name: string) => (cells: (Child | Child[])[]) => HTMLElement} */
  const row = (name) => (cells) => element("tr", cells.map((cell) => element(name, cell)));
  return element("table", element("thead", row("th")(headings)), element("tbody", rows.map(row("td"))));
}

/** @param {([string, Child] | Nothing)[]} pairs */
export const facts = (pairs) => pairs.flatMap((pair) => (pair ? [element("dt", pair[0]), element("dd", pair[1])] : []));

/**
 * @param {number | null} fraction
 * @param {string} label
 */
export function meter(fraction, label) {
  const bar = Object.assign(element("progress"), { value: fraction || 0, ariaHidden: "true" });
  return element("span.meter", bar, label);
}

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
