// A drop-down list that selects an element of an array.

import { createSelect, getElement } from "#pages/components/dom.js";

/**
 * Appends the list, which is hidden if it offers no choice.
 * @param {string} parentId
 * @param {string} label
 * @param {string[]} names
 * @param {(index: number) => void} onChange
 */
export function appendSelect(parentId, label, names, onChange) {
  const options = names.map((name, index) => /** @type {[string, string]} */ ([`${index}`, name]));
  const select = createSelect(label, options, (value) => onChange(Number(value)));
  select.hidden = names.length < 2;
  return getElement(parentId).appendChild(select);
}
