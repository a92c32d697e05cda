// The activity of a run on spikes: the raster, the rate map, the mean waveforms and the statistics.

import { COLORS, createValueScale } from "#pages/components/colors.js";
import { decodeFloat32, decodeFloats } from "#pages/components/decode.js";
import { appendDiv, appendNamedSection, createNote } from "#pages/components/dom.js";
import { formatColumnName, formatUnit } from "#pages/components/format.js";
import { LinePlot } from "#pages/components/line_plot.js";
import { NetworkView } from "#pages/components/network_view.js";
import { appendValueTables } from "#pages/networks/metrics.js";
import { RasterPlot } from "#pages/networks/raster.js";
import { SpikeCounts } from "#pages/networks/spike_counts.js";
import { createTimeZoom } from "#pages/networks/time_plot.js";

/** @typedef {import("#pages/networks/run_view.js").RunView} RunView */
/** @typedef {import("#pages/components/line_plot.js").Series} Series */
/** @typedef {{ unit: string, times: number[], series: { node: number, means: string }[] }} Waveforms */

/**
 * The output of `collect_activity`.
 * @typedef {object} ActivityData
 * @property {[string, number | null][]} statistics
 * @property {number} channelCount
 * @property {{ name: string, values: import("#pages/components/decode.js").EncodedFloats }[]} nodeColumns
 * @property {string[]} notes
 * @property {import("#pages/networks/spike_counts.js").RasterData} [raster]
 * @property {string[] | null} [bursts]
 * @property {string[] | null} [channelBursts]
 * @property {Waveforms | null} [waveforms]
 */

const RATE_BIN_COUNT = 500;
const MAX_BACKGROUND_WAVEFORMS = 128;
const FIGURE_HEIGHT = 470;

/**
 * @param {Element} parent
 * @param {SpikeCounts} spikes
 * @param {RunView} view
 */
function showPooledRate(parent, spikes, { timeAxis }) {
  const title = "Pooled firing rate (Hz)";
  const computeSeries = () => [
    { name: title, ...spikes.computePooledRates(timeAxis.domain, RATE_BIN_COUNT) },
  ];
  const plot = new LinePlot(parent, {
    title,
    fileStem: "pooled-rate",
    xLabel: "Time (s)",
    series: computeSeries(),
    height: 150,
    axis: timeAxis,
  });
  timeAxis.addEventListener("zoom", () => plot.setSeries(computeSeries()));
}

/**
 * @param {Element} parent
 * @param {ActivityData} activity
 * @param {RunView} view
 */
function showRateMap(parent, activity, { frames, selection }) {
  const columns = activity.nodeColumns.map(({ name, values }) => ({
    title: formatColumnName(name),
    values: decodeFloats(values),
  }));
  const [rates] = columns;
  const map = new NetworkView(parent, {
    fileStem: "rate-map",
    nodes: frames.nodes,
    quantity: rates.title,
    maxHeight: FIGURE_HEIGHT,
    onSelect: (node) => selection.selectNode(node),
  });
  map.show({
    caption: "Firing rates",
    nodeValues: rates.values,
    nodeValueName: rates.title,
    colorScale: createValueScale([0, ...rates.values]),
    describeNode: (node) => columns.map(({ title, values }) => [title, values[node]]),
  });
  selection.addEventListener("node", () => map.selectNode(selection.node));
}

/**
 * Draws the channels' waveforms in grey, and the selected channel's above them.
 * @param {Element} parent
 * @param {Waveforms} waveforms
 * @param {RunView} view
 */
function showWaveforms(parent, waveforms, { frames, selection }) {
  const x = waveforms.times.map((seconds) => 1000 * seconds);
  const lines = waveforms.series.map(({ node, means }) => ({
    name: frames.nodes.labels[node],
    node,
    x,
    y: decodeFloat32(means),
  }));
  const step = Math.ceil(lines.length / MAX_BACKGROUND_WAVEFORMS);
  const listShownLines = () => [
    ...lines
      .filter((_, index) => index % step === 0)
      .map((line) => ({ ...line, isBackground: true })),
    ...lines
      .filter(({ node }) => node === selection.node)
      .map((line) => ({ ...line, color: COLORS.orange })),
  ];
  const plot = new LinePlot(parent, {
    title: step === 1 ? "Mean waveform of each channel" : `Mean waveforms, 1 in ${step}`,
    fileStem: "waveforms",
    xLabel: "Time from the peak (ms)",
    yLabel: waveforms.unit ? `Amplitude (${formatUnit(waveforms.unit)})` : "Amplitude",
    series: listShownLines(),
    height: FIGURE_HEIGHT - 20,
    onSelect: ({ y }) => selection.selectNode(lines.find((line) => line.y === y)?.node),
  });
  selection.addEventListener("node", () => plot.setSeries(listShownLines()));
}

/**
 * @param {Element} parent
 * @param {RunView} view
 */
export function showActivity(parent, view) {
  const { activity } = view.report;
  if (!activity) return;
  const section = appendNamedSection(parent, "activity", "Spikes and bursts");
  if (activity.raster) {
    section.querySelector("header")?.append(createTimeZoom(view.timeAxis));
    const spikes = new SpikeCounts(activity.raster);
    new RasterPlot(section, spikes, activity, view);
    showPooledRate(section, spikes, view);
  }
  section.append(...activity.notes.map((note) => createNote(note)));
  const columns = appendDiv(section, "columns");
  showRateMap(columns, activity, view);
  if (activity.waveforms) showWaveforms(columns, activity.waveforms, view);
  appendValueTables(
    appendDiv(activity.waveforms ? section : columns, "tiles"),
    "Statistic",
    activity.statistics.map(([name, value]) => [formatColumnName(name), value]),
  );
}
