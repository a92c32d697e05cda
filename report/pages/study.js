// The report of a study. Its data comes from study/mod.rs.

import * as d3 from "#d3";
import { createValueScale } from "#pages/components/colors.js";
import { createButton, createHtml, createTable, getElement } from "#pages/components/dom.js";
import { formatCount, formatNumber } from "#pages/components/format.js";
import { appendMethodsSection } from "#pages/components/methods.js";
import { Factor, formatLevel, listGroupFactors, MAX_COLOR_LEVELS } from "#pages/factor.js";
import { FactorPlot } from "#pages/factor_plot.js";
import { appendSelect } from "#pages/index_select.js";
import { data } from "#pages/report.js";
import { showRunDescription } from "#pages/run_description.js";
import { PlateMap } from "#pages/study/plate_map.js";
import { findPlates } from "#pages/study/plates.js";
import { showRecording } from "#pages/study/recording_view.js";
import {
  factors,
  failures,
  listValues,
  metrics,
  recordingNames,
  recordings,
  variants,
} from "#pages/study/study_data.js";

/** @typedef {import("#pages/study/study_data.js").Metric} Metric */

/** The header names at most this many recordings for each finding, and levels for each factor. */
const MAX_LISTED_NAMES = 8;
/** These describe the input rather than a result, so they are plotted last. */
const SIZE_METRICS = ["channel_count", "window_count"];

// The graph metrics and the user's own columns follow the activity in summary.csv, but lead here.
const firstGraphMetric = Math.max(
  0,
  metrics.findIndex(({ name }) => name === "nodes"),
);
const plottedMetrics = d3.sort(
  [...metrics.slice(firstGraphMetric), ...metrics.slice(0, firstGraphMetric)].filter(
    ({ runValues }) => new Set(runValues).size > 1,
  ),
  ({ name }) => SIZE_METRICS.includes(name),
);
const groupFactors = listGroupFactors(factors, recordingNames);
const colorFactors = factors.filter(({ levels }) => levels.length <= MAX_COLOR_LEVELS);
const plateColorings = [...plottedMetrics, ...colorFactors];

const selection = {
  variant: 0,
  recording: 0,
  groupFactor: groupFactors[0],
  /** @type {Factor | undefined} */
  colorFactor: undefined,
  plateColoring: plateColorings[0] ?? groupFactors[0],
};

/** @param {Metric} metric */
function buildScene(metric) {
  const { variant, groupFactor, colorFactor } = selection;
  return { values: listValues(metric, variant), groupFactor, colorFactor };
}

function buildPlateColoring() {
  const coloring = selection.plateColoring;
  if (coloring instanceof Factor) return coloring;
  const values = listValues(coloring, selection.variant);
  return { name: coloring.title, values, colorScale: createValueScale(coloring.runValues) };
}

/** @param {number} recording */
function selectRecording(recording) {
  selection.recording = recording;
  d3.select(recordingSelect).select("select").property("value", recording);
  for (const plot of plots) plot.selectRecording(recording);
  showRecording(recording, selection.variant);
}

/** @param {number} recording */
function revealRecording(recording) {
  selectRecording(recording);
  getElement("recording").scrollIntoView();
}

function updatePlots() {
  for (const [index, plot] of plots.entries()) plot.show(buildScene(plottedMetrics[index]));
}

function updatePlates() {
  const coloring = buildPlateColoring();
  for (const map of plateMaps) map.show(coloring);
}

function showControls() {
  appendSelect("study-controls", "Variant", variants, (index) => {
    selection.variant = index;
    updatePlots();
    updatePlates();
    showRecording(selection.recording, index);
  });
  const groupNames = groupFactors.map(({ name }) => name || "nothing");
  appendSelect("study-controls", "Group by", groupNames, (index) => {
    selection.groupFactor = groupFactors[index];
    updatePlots();
  });
  const colorNames = ["group", ...colorFactors.map(({ name }) => name)];
  appendSelect("study-controls", "Colour by", colorNames, (index) => {
    selection.colorFactor = colorFactors[index - 1];
    updatePlots();
  });
  const coloringNames = plateColorings.map((each) =>
    each instanceof Factor ? each.name : each.title,
  );
  appendSelect("plate-header", "Show", coloringNames, (index) => {
    selection.plateColoring = plateColorings[index];
    updatePlates();
  });
}

/** @param {string[]} names */
function formatNames(names) {
  const otherCount = names.length - MAX_LISTED_NAMES;
  const listed = names.slice(0, MAX_LISTED_NAMES).join(", ");
  return otherCount > 0 ? `${listed} and ${formatCount(otherCount, "other")}` : listed;
}

function listSummaryLines() {
  const factorLines = factors.map(({ name, levels, values, isContinuous }) => {
    if (isContinuous) return `${name}: ${levels[0]} to ${levels.findLast(Boolean)}`;
    const counts = d3.rollup(values, (same) => same.length, String);
    return `${name}: ${formatNames(levels.map((level) => `${formatLevel(level)} (${counts.get(level)})`))}`;
  });
  const variantLines = variants.length > 1 ? [`variants: ${formatNames(variants)}`] : [];
  return [formatCount(recordings.length, "recording"), ...factorLines, ...variantLines];
}

/** Returns each different finding once, with the recordings that have it. */
function listFindingLines() {
  const pairs = recordings.flatMap(({ name, findings }) =>
    findings.map((message) => ({ name, message })),
  );
  const groups = d3.sort(
    d3.groups(pairs, ({ message }) => message),
    ([, same]) => -same.length,
  );
  const lines = groups.map(
    ([message, same]) => `In ${formatNames(same.map(({ name }) => name))}: ${message}`,
  );
  if (failures.length === 0) return lines;
  return [
    `${formatCount(failures.length, "recording")} failed: see the list at the end.`,
    ...lines,
  ];
}

function listNotes() {
  const notes = [
    "The metrics are those of summary.csv. With several windows, a graph metric is its mean over " +
      "the windows. Each metric has one scale for all groups, plates and variants.",
  ];
  const omittedCount = data.figures.filter((/** @type {object | null} */ figure) => !figure).length;
  if (omittedCount > 0) {
    notes.push(
      `To stay under 20 MB, the page omits the figures of ${formatCount(omittedCount, "run")}.`,
    );
  }
  return notes;
}

function showConstantMetrics() {
  const entries = metrics
    .filter((metric) => !plottedMetrics.includes(metric))
    .map(({ title, runValues }) => `${title}: ${formatNumber(runValues[0])}`);
  if (entries.length > 0) {
    getElement("constant-metrics").textContent =
      `The same in every recording. ${entries.join("; ")}.`;
  }
}

function showLinks() {
  const sections = document.querySelectorAll("section[id]:not([hidden], #methods)");
  const links = Array.from(sections, (section) =>
    createHtml("a", { href: `#${section.id}` }, section.querySelector("h2")?.textContent ?? ""),
  );
  getElement("study-controls").append(createHtml("nav", { class: "controls" }, ...links));
}

function showTables() {
  const rows = recordings.map(({ name, findings }, index) => [
    createButton(name, () => revealRecording(index)),
    ...factors.map(({ values }) => values[index]),
    findings.join("\n"),
  ]);
  const headings = ["Recording", ...factors.map(({ name }) => name), "Findings"];
  getElement("recordings").append(createTable(headings, rows));
  const failureRows = failures.map(({ path, stream, error }) => [path, stream, error]);
  getElement("failures").append(createTable(["Path", "Stream", "Reason"], failureRows));
  getElement("failure-section").hidden = failures.length === 0;
}

appendMethodsSection(document.body);
showRunDescription(
  { ...data, summary: listSummaryLines(), findings: listFindingLines() },
  listNotes(),
);
showControls();
const recordingSelect = appendSelect(
  "recording-header",
  "Recording",
  recordingNames,
  selectRecording,
);
const options = { recordingNames, onSelect: revealRecording };
const plots = plottedMetrics.map((metric) => {
  const { name: fileStem, title, runValues: allValues } = metric;
  return new FactorPlot(
    getElement("metrics"),
    { ...options, title, fileStem, allValues },
    buildScene(metric),
  );
});
const plateMaps = findPlates(recordings, failures).map(
  (plate) => new PlateMap(getElement("plates"), plate, options, buildPlateColoring()),
);
getElement("metric-section").hidden = metrics.length === 0;
getElement("plate-section").hidden = plateMaps.length === 0;
showConstantMetrics();
showTables();
showLinks();
showRecording(0, 0);
