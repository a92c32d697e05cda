// The selected window's network, beside its matrix.

import { appendDiv, appendNamedSection, createNote, createSelect } from "#pages/components/dom.js";
import { MatrixView } from "#pages/components/matrix_view.js";
import { decodeMatrix } from "#pages/components/network_frames.js";
import { NetworkView } from "#pages/components/network_view.js";

/** @typedef {import("#pages/networks/run_view.js").RunView} RunView */

/**
 * @param {Element} parent
 * @param {RunView} view
 */
function showNetwork(parent, { frames, selection }) {
  let nodeValueIndex = 0;
  const showScene = () => {
    network.show(
      frames.buildScene(selection.frame, { threshold: selection.threshold, nodeValueIndex }),
    );
  };
  const colorSelect = createSelect(
    "Colour",
    frames.data.nodeValueNames.map((name, index) => [String(index), frames.formatValueName(name)]),
    (value) => {
      nodeValueIndex = Number(value);
      showScene();
    },
  );
  const section = appendNamedSection(parent, "network", "Network", colorSelect);
  const network = new NetworkView(section, {
    fileStem: "network",
    nodes: frames.nodes,
    quantity: frames.quantity,
    onSelect: (node) => selection.selectNode(node),
  });
  section.append(
    createNote(
      "Click on a channel for its edges. To zoom, double-click, pinch, or scroll with Ctrl.",
    ),
  );
  selection.subscribe(["threshold"], () => {
    colorSelect.hidden = selection.threshold !== undefined || frames.data.nodeValueNames.length < 2;
  });
  selection.subscribe(["frame", "threshold"], showScene);
  selection.addEventListener("node", () => network.selectNode(selection.node));
}

/**
 * @param {Element} parent
 * @param {RunView} view
 */
function showMatrix(parent, { run, frames, selection, timeline }) {
  const { hasMatrices, matrixRange, valueScale } = frames.data;
  /** @param {boolean} isOfEdges */
  const describeValues = (isOfEdges) => frames.quantity + (isOfEdges ? ", with 0 for no edge" : "");
  const windowStyle = {
    ...frames.getMatrixOptions(matrixRange),
    quantity: describeValues(!hasMatrices),
  };
  const meanStyle = {
    ...frames.getMatrixOptions(run.meanMatrix.range),
    quantity: describeValues(run.meanMatrix.isMeanOfEdges),
  };
  // `corral networks` has the whole matrix of a single window only as its mean.
  let showsMean = timeline.windowCount === 1;
  const showValues = () => {
    const { triangle, diagonal } = showsMean
      ? decodeMatrix(run.meanMatrix, valueScale)
      : frames.getMatrix(selection.frame);
    const style = showsMean ? meanStyle : windowStyle;
    const isOfSeveral = showsMean && timeline.windowCount > 1;
    const title = isOfSeveral ? "Mean over all windows" : frames.describeFrame(selection.frame);
    matrix.show(triangle, { diagonal, title, ...style });
  };
  const modeSelect = createSelect(
    "Show",
    [
      ["window", "The selected window"],
      ["mean", "The mean over time"],
    ],
    (value) => {
      showsMean = value === "mean";
      showValues();
    },
  );
  modeSelect.hidden = showsMean;
  const matrix = new MatrixView(appendNamedSection(parent, "matrix", "Matrix", modeSelect), {
    fileStem: "matrix",
    onSelect: (row, column) => selection.togglePair(row, column),
    ...windowStyle,
  });
  showValues();
  selection.addEventListener("frame", () => showsMean || showValues());
  selection.addEventListener("node", () => matrix.selectChannel(selection.node));
}

/**
 * @param {Element} parent
 * @param {RunView} view
 */
export function showExplorer(parent, view) {
  const columns = appendDiv(parent, "columns explorer");
  showNetwork(columns, view);
  showMatrix(columns, view);
}
