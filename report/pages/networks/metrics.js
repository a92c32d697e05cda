// The network metrics: a plot of each over time, or a table if there is one window.

import * as d3 from "#d3";
import {
  appendDiv,
  appendNamedSection,
  createHtml,
  createNote,
  createTable,
} from "#pages/components/dom.js";
import { formatNumber, formatUnit } from "#pages/components/format.js";
import { LinePlot } from "#pages/components/line_plot.js";
import { createTimeZoom, showTimePlot } from "#pages/networks/time_plot.js";

/** @typedef {import("#pages/networks/run_view.js").RunView} RunView */

const TABLE_COUNT = 3;

/**
 * Appends tables of `rows`, which are short enough to stand side by side.
 * @param {Element} parent
 * @param {string} heading
 * @param {[string, number | null][]} rows
 */
export function appendValueTables(parent, heading, rows) {
  const rowCount = Math.max(3, Math.ceil(rows.length / TABLE_COUNT));
  for (const start of d3.range(0, rows.length, rowCount)) {
    const cells = rows
      .slice(start, start + rowCount)
      .map(([name, value]) => [name, value === null || Number.isNaN(value) ? "undefined" : value]);
    parent.append(createTable([heading, "Value"], cells));
  }
}

/**
 * Explains that the metrics do not follow the page's threshold.
 * @param {RunView} view
 */
function createThresholdNotice({ frames, selection }) {
  const notice = createHtml("p", { class: "notice" });
  selection.subscribe(["threshold"], () => {
    const { sign } = frames.data.rule;
    const signFlag = sign === "positive" ? "" : ` --sign ${sign}`;
    const flags = `--threshold ${selection.threshold}${signFlag}`;
    notice.hidden = selection.threshold === undefined;
    notice.replaceChildren(
      `These metrics are still for ${frames.ruleDescription}. To compute them at the new threshold, run `,
      createHtml("code", {}, "corral networks"),
      " with ",
      createHtml("code", {}, flags),
      ".",
    );
  });
  return notice;
}

/**
 * @param {Element} parent
 * @param {RunView} view
 */
export function showMetrics(parent, view) {
  const { run, frames, timeline, timeAxis } = view;
  const hasOneWindow = timeline.windowCount === 1;
  const section = appendNamedSection(parent, "metrics", "Metrics");
  section.append(createThresholdNotice(view));
  const tiles = appendDiv(section, "tiles");
  const columns = run.metricNames.map((name) => ({
    name,
    title: frames.formatValueName(name),
    values: timeline.columns.get(name) ?? [],
  }));
  if (hasOneWindow) {
    appendValueTables(
      tiles,
      "Metric",
      columns.map(({ title, values }) => [title, values[0]]),
    );
  } else {
    section.querySelector("header")?.append(createTimeZoom(timeAxis));
    const constants = [];
    for (const { name, title, values } of columns) {
      if (values.some((value) => !Object.is(value, values[0]))) {
        showTimePlot(tiles, view, name, { title });
      } else {
        constants.push(
          `${title}: ${Number.isNaN(values[0]) ? "undefined" : formatNumber(values[0])}`,
        );
      }
    }
    if (constants.length > 0) {
      section.append(createNote(`The same in every window. ${constants.join("; ")}.`));
    }
  }
  if (run.distances) {
    const title = `${frames.formatValueName("mean_r")} by distance`;
    const { unit } = frames.nodes;
    const [x, y] = [0, 1].map(
      (column) => run.distances?.map((bin) => bin[column] ?? Number.NaN) ?? [],
    );
    const xLabel = `Distance (${unit ? formatUnit(unit) : "layout units"})`;
    new LinePlot(tiles, { title, fileStem: "distance", xLabel, series: [{ name: title, x, y }] });
  }
  if (run.richClub.length > 1) {
    const title = hasOneWindow ? "Rich-club coefficient" : "Mean rich-club coefficient";
    const series = [{ name: title, x: d3.range(run.richClub.length), y: run.richClub }];
    new LinePlot(tiles, { title, fileStem: "rich_club", xLabel: "Degree", series });
  }
}
