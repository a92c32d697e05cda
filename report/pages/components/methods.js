// The section with the methods paragraph.

import { appendNamedSection, createButton, createHtml } from "#pages/components/dom.js";

/**
 * Appends the section, and returns its empty paragraph.
 * @param {Element} parent
 */
export function appendMethodsSection(parent) {
  const paragraph = createHtml("p");
  const copyButton = createButton("Copy", () => {
    getSelection()?.selectAllChildren(paragraph);
    // If the browser refuses, the text is still selected for the keyboard.
    navigator.clipboard?.writeText(paragraph.textContent).catch(() => {});
  });
  appendNamedSection(parent, "methods", "Methods", copyButton).append(paragraph);
  return paragraph;
}
