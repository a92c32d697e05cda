// The report of `corral states`. Its data comes from states.rs.

import * as d3 from "#d3";
import { listCategoryColors } from "#pages/components/colors.js";
import { decodeFloats } from "#pages/components/decode.js";
import { createHtml, createTable, getElement } from "#pages/components/dom.js";
import { formatNumber } from "#pages/components/format.js";
import { LinePlot } from "#pages/components/line_plot.js";
import { appendMethodsSection } from "#pages/components/methods.js";
import { Factor, listGroupFactors } from "#pages/factor.js";
import { FactorPlot } from "#pages/factor_plot.js";
import { appendSelect } from "#pages/index_select.js";
import { data } from "#pages/report.js";
import { showRunDescription } from "#pages/run_description.js";
import { showCentroidMatrices, showCentroidNetworks } from "#pages/states/centroids.js";
import { showRibbons } from "#pages/states/ribbon.js";

/** @typedef {import("#pages/components/decode.js").EncodedFloats} EncodedFloats */

/**
 * @typedef {object} RunTables
 * @property {string} name The subdirectory of a variant.
 * @property {string[]} factorNames
 * @property {string[][]} factorValues For each recording, a value for each factor.
 * @property {number} binLength The number of windows of which a ribbon shows the most frequent state.
 * @property {EncodedFloats} occupancy For each recording, a value for each state.
 * @property {EncodedFloats} dwellTimes
 * @property {number[]} transitionCounts From each state to each state.
 * @property {Record<string, number | null>} scores
 * @property {string} methods
 */

/**
 * @typedef {RunTables
 *   & import("#pages/states/ribbon.js").RibbonOptions
 *   & import("#pages/states/centroids.js").Centroids} Run
 */

const SCORE_TITLES = {
  explained_variance: "Explained variance",
  calinski_harabasz: "Calinski-Harabasz (maximise)",
  davies_bouldin: "Davies-Bouldin (minimise)",
};

/** @type {Run[]} */
const runs = data.runs;
const { recordings, factorNames, factorValues } = runs[0];
const factors = factorNames.map(
  (name, index) =>
    new Factor(
      name,
      factorValues.map((row) => row[index]),
    ),
);
const groupFactors = listGroupFactors(factors, recordings);
const selection = { run: runs[0], groupFactor: groupFactors[0], showsNetworks: false };

/** @param {string} elementId */
function clearElement(elementId) {
  const element = getElement(elementId);
  element.replaceChildren();
  return element;
}

function listStates() {
  const colors = listCategoryColors(selection.run.centroids.length);
  return colors.map((color, state) => ({ name: `State ${state}`, color }));
}

/** Returns the occupancy and the dwell time, each with every state's value in every recording. */
function listStatistics() {
  const { occupancy, dwellTimes, hasTimes, centroids } = selection.run;
  const statistics = [
    { name: "occupancy", fileStem: "occupancy", values: decodeFloats(occupancy) },
    {
      name: `dwell time (${hasTimes ? "s" : "windows"})`,
      fileStem: "dwell",
      values: decodeFloats(dwellTimes),
    },
  ];
  return statistics.map(({ values, ...names }) => ({
    ...names,
    stateValues: centroids.map((_, state) =>
      recordings.map((_, recording) => values[recording * centroids.length + state]),
    ),
  }));
}

function showCentroids() {
  const { run, showsNetworks } = selection;
  const hasAllPairs = run.centroids[0].diagonal === undefined;
  centroidSelect.hidden = !hasAllPairs;
  const showFigures = showsNetworks && hasAllPairs ? showCentroidNetworks : showCentroidMatrices;
  showFigures(clearElement("centroids"), run, listStates());
}

function showGroups() {
  const container = clearElement("occupancy");
  for (const { name, fileStem, stateValues } of listStatistics()) {
    for (const [state, values] of stateValues.entries()) {
      const options = {
        title: `State ${state}: ${name}`,
        fileStem: `${fileStem}-${state}`,
        recordingNames: recordings,
        allValues: [0, ...stateValues.flat()],
      };
      new FactorPlot(container, options, { values, groupFactor: selection.groupFactor });
    }
  }
}

function showTables() {
  const names = listStates().map(({ name }) => name);
  const statistics = listStatistics();
  const rows = names.map((name, state) => [
    name,
    ...statistics.map(({ stateValues }) => d3.mean(stateValues[state]) ?? null),
  ]);
  const headings = ["State", ...statistics.map(({ name }) => `Mean ${name}`)];
  clearElement("state-table").append(createTable(headings, rows));

  const transitionRows = names.map((name, state) => {
    const counts = selection.run.transitionCounts.slice(
      state * names.length,
      (state + 1) * names.length,
    );
    const total = d3.sum(counts);
    const cells = counts.map((count) => {
      const title = `${formatNumber(count)} of ${formatNumber(total)} transitions`;
      return createHtml("span", { title }, total > 0 ? (count / total).toFixed(3) : "");
    });
    return [name, ...cells];
  });
  const transitionHeadings = ["From", ...names.map((_, state) => `To ${state}`)];
  clearElement("transitions").append(createTable(transitionHeadings, transitionRows));
}

function showRun() {
  methodsParagraph.textContent = selection.run.methods;
  showRibbons(clearElement("ribbon"), selection.run, listStates());
  showCentroids();
  if (recordings.length > 1) showGroups();
  showTables();
}

/** Plots each score against the number of states, with a line for each variant of the source. */
function showComparison() {
  const groups = d3.groups(runs, ({ name }) => name.replace(/\/?states-\d+$/, ""));
  getElement("comparison-section").hidden = groups.length === runs.length;
  for (const [score, title] of Object.entries(SCORE_TITLES)) {
    const series = groups.map(([name, members]) => ({
      name: name || title,
      x: members.map(({ centroids }) => centroids.length),
      y: members.map(({ scores }) => scores[score]),
    }));
    new LinePlot(getElement("comparison"), {
      title,
      fileStem: score,
      xLabel: "Number of states",
      series,
    });
  }
}

function listNotes() {
  const notes = [
    "The states are k-means clusters of the windows' matrices, and a centroid is a state's mean matrix. " +
      "In the ribbon, a window lasts until the next one starts. A pixel has the state that covers most of it: drag to zoom.",
  ];
  const binLength = d3.max(runs, (run) => run.binLength) ?? 1;
  if (binLength > 1) {
    notes.push(
      `To stay under 20 MB, a ribbon has the most frequent state of up to ${formatNumber(binLength)} windows.`,
    );
  }
  if (runs.some(({ centroids }) => centroids[0].diagonal !== undefined)) {
    notes.push("To stay under 20 MB, a cell of a large centroid is the mean of a block of pairs.");
  }
  return notes;
}

const methodsParagraph = appendMethodsSection(document.body);
showRunDescription({ ...data, title: `States of ${data.title}` }, listNotes());
const runNames = runs.map(({ name }) => name);
appendSelect("states-controls", "Variant", runNames, (index) => {
  selection.run = runs[index];
  showRun();
});
const centroidSelect = appendSelect(
  "centroid-header",
  "Show",
  ["matrices", "networks"],
  (index) => {
    selection.showsNetworks = index === 1;
    showCentroids();
  },
);
const groupNames = groupFactors.map(({ name }) => name || "nothing");
appendSelect("group-header", "Group by", groupNames, (index) => {
  selection.groupFactor = groupFactors[index];
  showGroups();
});
if (runs.length === 1) getElement("states-controls").remove();
getElement("group-section").hidden = recordings.length === 1;
showRun();
showComparison();
