// The report of `corral fmri`. Its data comes from fmri.rs.

import * as d3 from "#d3";
import { COLORS, computeRange } from "#pages/components/colors.js";
import { decodeFloat32 } from "#pages/components/decode.js";
import { createTable, getElement } from "#pages/components/dom.js";
import { formatColumnName } from "#pages/components/format.js";
import { LinePlot } from "#pages/components/line_plot.js";
import { SharedAxis } from "#pages/components/shared_axis.js";
import {
  formatFeatureName,
  listClusterColors,
  showClusterSlices,
  showFeatureSlices,
} from "#pages/fmri/slice_view.js";
import { data } from "#pages/report.js";
import { showRunDescription } from "#pages/run_description.js";

/** @typedef {{ name: string, values: Float32Array }} Column */

/** @type {import("#pages/fmri/slice_view.js").Slices} */
const slices = data.slices;

/**
 * @param {{ name: string, values: string }[]} table
 * @returns {Column[]}
 */
function decodeTable(table) {
  return table.map(({ name, values }) => ({ name, values: decodeFloat32(values) }));
}

/** @param {Column[]} columns */
function createTableFromColumns(columns) {
  const rows = d3.transpose(columns.map(({ values }) => Array.from(values)));
  return createTable(
    columns.map(({ name }) => formatFeatureName(name)),
    /** @type {number[][]} */ (rows),
  );
}

const [, times, outliers] = decodeTable(data.outliers);
const timeAxis = new SharedAxis(computeRange(times.values));

/**
 * @param {string} containerId
 * @param {string} title
 * @param {string} fileStem
 * @param {(Column & { color?: string })[]} columns
 */
function showTimeSeries(containerId, title, fileStem, columns) {
  const series = columns.map(({ name, values, color }) => ({
    name: formatColumnName(name),
    x: times.values,
    y: values,
    color,
  }));
  const options = { title, fileStem, series, xLabel: "Time (s)", axis: timeAxis };
  new LinePlot(getElement(containerId), options);
}

/** @param {number} clusterCount */
function showClusters(clusterCount) {
  showClusterSlices(getElement("labels"), slices);
  getElement("clusters").append(createTableFromColumns(decodeTable(data.clusters)));
  getElement("scores").append(createTableFromColumns(decodeTable(data.scores)));
  const colors = listClusterColors(clusterCount).with(0, COLORS.muted);
  for (const [index, column] of decodeTable(data.series).slice(2).entries()) {
    const columns = [{ ...column, color: colors[index] }];
    showTimeSeries("series", `Cluster ${index + 1}`, `cluster-${index + 1}`, columns);
  }
}

function showMotion() {
  const columns = decodeTable(data.motion).slice(2);
  const plots = [
    { title: "Translation (mm)", fileStem: "translation", pattern: /^t[xyz]_/ },
    { title: "Rotation (°)", fileStem: "rotation", pattern: /^r[xyz]_/ },
    { title: "Framewise displacement (mm)", fileStem: "displacement", pattern: /^framewise/ },
  ];
  for (const { title, fileStem, pattern } of plots) {
    const selected = columns.filter(({ name }) => pattern.test(name));
    if (selected.length > 0) showTimeSeries("traces", title, fileStem, selected);
  }
}

showRunDescription(data, [
  slices.zMillimetres
    ? "The slices are the voxel planes that are most nearly axial, from the bottom up. The subject's " +
      "left is on the left, and the front at the top. z is that of a slice's centre."
    : "The file states no orientation, so left and right are unknown. The slices are along the " +
      "third axis. The first axis runs to the right, and the second up.",
  "Colour scales span the 0.5th to the 99.5th percentile within the mask. " +
    "Up to 12 slices, 24 clusters' signals and 40,000 volumes are drawn.",
]);
if (slices.clusters) {
  showClusters(slices.clusters.count);
} else {
  getElement("clustered").remove();
  getElement("cluster-series").remove();
}
for (const feature of data.features) showFeatureSlices(getElement("features"), slices, feature);
showTimeSeries("traces", "Outlier voxels", "outlier-voxels", [outliers]);
showMotion();
