// The quality tables, the methods paragraph, and how the report was made.

import {
  appendDiv,
  appendNamedSection,
  createHtml,
  createNote,
  createTable,
} from "#pages/components/dom.js";
import { formatTime } from "#pages/components/format.js";
import { appendMethodsSection } from "#pages/components/methods.js";

/** @typedef {import("#pages/networks/run_view.js").RunView} RunView */
/** @typedef {import("#pages/components/dom.js").Cell} Cell */

/**
 * @param {Element} parent
 * @param {RunView} view
 */
export function showQuality(parent, { run, frames }) {
  const columns = appendDiv(parent, "columns");
  /** @type {(noun: string, headings: string[], rows: Cell[][]) => void} */
  const showTable = (noun, headings, rows) =>
    appendNamedSection(columns, noun, `Flagged ${noun}`).append(
      rows.length > 0 ? createTable(headings, rows) : createNote("None."),
    );
  showTable(
    "channels",
    ["Channel", "NaN windows", "Constant", "Not finite", "Clipped", "Line noise fraction"],
    run.flaggedChannels,
  );
  showTable(
    "windows",
    ["Window", `Start (${frames.data.timeUnit})`, "NaN channels", "Clipped channels"],
    run.flaggedWindows.map(([index, start, ...counts]) => [index, formatTime(start), ...counts]),
  );
}

/**
 * @param {Element} parent
 * @param {RunView} view
 */
export function showProvenance(parent, { report, run }) {
  const { activity, command, reportFlags } = report;
  appendMethodsSection(parent).textContent = run.methods;

  const commands = [command, reportFlags && `corral report ${reportFlags}`].filter(Boolean);
  const notes = [...run.notes, ...(activity?.notes ?? [])];
  if (notes.length === 0) notes.push("This report holds every window, channel and edge.");
  appendNamedSection(parent, "provenance", "How it was made").append(
    createHtml("pre", { id: "command" }, commands.join("\n")),
    createHtml("div", { id: "notes" }, ...notes.map((note) => createNote(note))),
  );
}
