// Compares the variants of a run, such as its frequency bands.

import { appendDiv, appendNamedSection, createTable } from "#pages/components/dom.js";
import { MatrixView } from "#pages/components/matrix_view.js";
import { decodeMatrix } from "#pages/components/network_frames.js";

/**
 * Shows each variant's mean matrix on one colour scale, and the means of its metrics.
 * @param {Element} parent
 * @param {import("#pages/networks/run_view.js").RunView} view
 */
export function showVariants(parent, { report, run, frames, timeline }) {
  const { runs } = report;
  if (runs.length < 2) return;
  const hasOneWindow = timeline.windowCount === 1;
  const title = hasOneWindow ? "Variants" : "Variants, averaged over time";
  const section = appendNamedSection(parent, "variants", title);
  const limits = runs.flatMap(({ meanMatrix }) => meanMatrix.range ?? []);
  const options = frames.getMatrixOptions(limits);
  // The variants of `corral networks` can all have the same matrices.
  if (runs.some(({ meanMatrix }) => meanMatrix.triangle !== run.meanMatrix.triangle)) {
    const tiles = appendDiv(section, "tiles matrices");
    for (const [index, { name, meanMatrix }] of runs.entries()) {
      const { triangle, diagonal } = decodeMatrix(meanMatrix, frames.data.valueScale);
      const matrix = new MatrixView(tiles, { fileStem: `variant-${index}`, ...options });
      matrix.show(triangle, { diagonal, title: name });
    }
  }
  const rows = run.metricNames.map((name) => [
    frames.formatValueName(name),
    ...runs.map(
      ({ timeline }) =>
        timeline.columns.find((column) => column.name === name)?.mean ?? "undefined",
    ),
  ]);
  section.append(createTable(["Metric", ...runs.map(({ name }) => name)], rows));
}
