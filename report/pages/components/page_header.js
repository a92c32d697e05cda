// The title of a page, with the run's summary and findings.

import { createHtml } from "#pages/components/dom.js";
import { formatCount } from "#pages/components/format.js";

/** More findings than this are collapsed, so that the figures stay on the first screen. */
const MAX_EXPANDED_FINDINGS = 2;

/**
 * Also sets the document's title. A summary line that is one of `findings` is shown only as such.
 * @param {string} title
 * @param {string[]} summary
 * @param {string[]} findings
 */
export function createPageHeader(title, summary, findings) {
  document.title = title;
  /** @param {string[]} lines */
  const createItems = (lines) => lines.map((line) => createHtml("li", {}, line));
  const facts = summary.filter((line) => !findings.includes(line));
  const header = createHtml(
    "header",
    { class: "page-header" },
    createHtml("h1", {}, title),
    createHtml("ul", { id: "summary", class: "muted" }, ...createItems(facts)),
  );
  const list = createHtml("ul", {}, ...createItems(findings));
  const attributes = { id: "findings", class: "notice" };
  if (findings.length > MAX_EXPANDED_FINDINGS) {
    const heading = `${formatCount(findings.length, "finding")} to read before using these results`;
    header.append(createHtml("details", attributes, createHtml("summary", {}, heading), list));
  } else if (findings.length > 0) {
    header.append(createHtml("div", attributes, list));
  }
  return header;
}
