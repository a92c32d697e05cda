// The measure against frequency, and its matrix at one frequency. Both are means over the windows.

import * as d3 from "#d3";
import { COLORS } from "#pages/components/colors.js";
import { appendDiv, appendNamedSection, createNote } from "#pages/components/dom.js";
import { formatNumber } from "#pages/components/format.js";
import { LinePlot } from "#pages/components/line_plot.js";
import { computePairIndex, MatrixView } from "#pages/components/matrix_view.js";
import { decodeMatrix } from "#pages/components/network_frames.js";

/** @typedef {import("#pages/networks/run_view.js").RunView} RunView */

/**
 * @typedef {object} SpectrumBin
 * @property {number} frequency
 * @property {number | null} mean Over all pairs, of the magnitude if the measure is antisymmetric.
 * @property {import("#pages/components/network_frames.js").EncodedMatrix} matrix
 */

/**
 * @typedef {object} SpectraData
 * @property {SpectrumBin[]} bins
 * @property {import("#pages/components/network_frames.js").ValueRange} range
 */

/**
 * Returns the selected pair's value in `bin`, or the selected node's mean with the others. It is NaN
 * if the bin has only blocks of channels.
 * @param {SpectrumBin} bin
 * @param {number} node
 * @param {RunView} view
 */
function computeSelectedValue(bin, node, { frames, selection: { partner } }) {
  if (bin.matrix.diagonal !== undefined) return Number.NaN;
  const { valueScale, isAntisymmetric } = frames.data;
  const { triangle } = decodeMatrix(bin.matrix, valueScale);
  const size = frames.nodes.labels.length;
  /** @param {number} other */
  const getValue = (other) =>
    triangle[computePairIndex(size, Math.min(node, other), Math.max(node, other))];
  if (partner !== undefined)
    return (isAntisymmetric && partner < node ? -1 : 1) * getValue(partner);
  const values = d3.range(size).flatMap((other) => (other === node ? [] : getValue(other)));
  return d3.mean(isAntisymmetric ? values.map(Math.abs) : values) ?? Number.NaN;
}

/**
 * Shows the bands of all variants in one plot.
 * @param {Element} parent
 * @param {RunView} view
 */
export function showSpectra(parent, view) {
  const { report, run, frames, selection } = view;
  if (!run.spectra) return;
  const bands = report.runs.flatMap(({ name, spectra }) => (spectra ? [{ name, ...spectra }] : []));
  const bins = bands.flatMap((band) => band.bins);
  const x = bins.map((bin) => bin.frequency);
  const breaks = bands.flatMap((band) => band.bins.map((_, index) => Number(index === 0)));
  const listSeries = () => {
    const series = [
      { name: "All pairs", x, breaks, y: bins.map((bin) => bin.mean), color: COLORS.blue },
    ];
    const { node, partner } = selection;
    if (node === undefined) return series;
    const { labels } = frames.nodes;
    const name = `${labels[node]} – ${partner === undefined ? "all others" : labels[partner]}`;
    const y = bins.map((bin) => computeSelectedValue(bin, node, view));
    return y.every(Number.isNaN)
      ? series
      : [...series, { name, x, breaks, y, color: COLORS.orange }];
  };

  const section = appendNamedSection(parent, "spectra", "Spectra, averaged over time");
  const columns = appendDiv(section, "columns");
  const left = appendDiv(columns, "spectrum");
  const matrix = new MatrixView(appendDiv(columns, "spectrum-matrix"), {
    fileStem: "spectrum-matrix",
    ...frames.getMatrixOptions(bands.flatMap((band) => band.range ?? [])),
    onSelect: (row, column) => selection.togglePair(row, column),
  });
  /** @param {SpectrumBin} bin */
  const showBin = (bin) => {
    const { triangle, diagonal } = decodeMatrix(bin.matrix, frames.data.valueScale);
    matrix.show(triangle, { diagonal, title: `At ${formatNumber(bin.frequency)} Hz` });
  };
  const plot = new LinePlot(left, {
    title: frames.formatValueName("mean_r"),
    fileStem: "spectrum",
    xLabel: "Frequency (Hz)",
    series: listSeries(),
    height: 400,
    onSelect: (_, index) => showBin(bins[index]),
  });
  left.append(
    createNote("Click on a frequency for its matrix, and on a cell for that pair's spectrum."),
  );
  showBin(d3.greatest(run.spectra.bins, (bin) => bin.mean ?? 0) ?? bins[0]);
  selection.addEventListener("node", () => plot.setSeries(listSeries()));
}
