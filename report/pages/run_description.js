// The first and the last part of a report: what the run is, and how it was made.

import { appendSection, createHtml } from "#pages/components/dom.js";
import { createPageHeader } from "#pages/components/page_header.js";

/**
 * @typedef {object} RunDescription
 * @property {string} title
 * @property {string[]} summary
 * @property {string[]} findings
 * @property {string | null} command
 */

/**
 * @param {RunDescription} run
 * @param {string[]} notes Explain the figures, and what they leave out.
 */
export function showRunDescription({ title, summary, findings, command }, notes) {
  document.body.prepend(createPageHeader(title, summary, findings));
  const paragraphs = notes.map((note) => createHtml("p", {}, note));
  appendSection(document.body, "How it was made").append(
    createHtml("pre", { id: "command" }, command ?? ""),
    createHtml("div", { id: "notes", class: "muted" }, ...paragraphs),
  );
}
