// Creates HTML elements. Strings are always inserted as text, never as markup.

import { formatNumber } from "#pages/components/format.js";

/** @typedef {string | number | null | Node} Cell */

/** @param {string} id */
export function getElement(id) {
  const element = document.getElementById(id);
  if (element === null) throw new Error(`the page has no element with the id ${id}`);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number>} attributes
 * @param {(string | Node)[]} children
 */
export function createHtml(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, String(value));
  }
  element.append(...children);
  return element;
}

/**
 * @param {string} text
 * @param {() => void} onClick
 * @param {Record<string, string>} attributes
 */
export function createButton(text, onClick, attributes = {}) {
  const button = createHtml("button", { type: "button", ...attributes }, text);
  button.addEventListener("click", onClick);
  return button;
}

/**
 * @param {string} symbol
 * @param {string} name
 * @param {() => void} onClick
 */
export function createIconButton(symbol, name, onClick) {
  return createButton(symbol, onClick, { class: "icon", title: name, "aria-label": name });
}

/**
 * Creates a table in a box that scrolls if the table is too wide or too long.
 * @param {string[]} headings
 * @param {Cell[][]} rows
 */
export function createTable(headings, rows) {
  /** @param {Cell} cell */
  const createCell = (cell) =>
    cell === null || typeof cell === "number"
      ? createHtml("td", {}, formatNumber(cell))
      : createHtml("td", {}, cell);
  const header = createHtml("tr", {}, ...headings.map((text) => createHtml("th", {}, text)));
  const body = rows.map((cells) => createHtml("tr", {}, ...cells.map(createCell)));
  const table = createHtml(
    "table",
    {},
    createHtml("thead", {}, header),
    createHtml("tbody", {}, ...body),
  );
  return createHtml("div", { class: "scrollable" }, table);
}

/**
 * Creates a labelled drop-down list.
 * @param {string} label
 * @param {[string, string][]} options The value and the text of each option.
 * @param {(value: string) => void} onChange
 */
export function createSelect(label, options, onChange) {
  const children = options.map(([value, text]) => createHtml("option", { value }, text));
  const select = createHtml("select", { "aria-label": label }, ...children);
  select.addEventListener("change", () => onChange(select.value));
  return createHtml("label", { class: "muted" }, `${label} `, select);
}

/**
 * @param {Element} parent
 * @param {string} title
 * @param {(string | Node)[]} headerChildren
 */
export function appendSection(parent, title, ...headerChildren) {
  const header = createHtml("header", {}, createHtml("h2", {}, title), ...headerChildren);
  return parent.appendChild(createHtml("section", {}, header));
}

/**
 * @param {Element} parent
 * @param {string} className
 */
export function appendDiv(parent, className) {
  return parent.appendChild(createHtml("div", { class: className }));
}

/**
 * Appends a section with an id, by which a link can reach it.
 * @param {Element} parent
 * @param {string} id
 * @param {string} title
 * @param {(string | Node)[]} headerChildren
 */
export function appendNamedSection(parent, id, title, ...headerChildren) {
  return Object.assign(appendSection(parent, title, ...headerChildren), { id });
}

/**
 * Creates a paragraph of secondary text.
 * @param {(string | Node)[]} children
 */
export function createNote(...children) {
  return createHtml("p", { class: "muted" }, ...children);
}
