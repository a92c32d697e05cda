// Each state's mean matrix, or the network of its strongest pairs. All states share their scales.

import * as d3 from "#d3";
import { computeRange, createValueScale } from "#pages/components/colors.js";
import { appendDiv } from "#pages/components/dom.js";
import { computePairIndex, MatrixView } from "#pages/components/matrix_view.js";
import { decodeMatrix } from "#pages/components/network_frames.js";
import { NetworkView } from "#pages/components/network_view.js";

/**
 * @typedef {object} Centroids
 * @property {import("#pages/components/network_frames.js").EncodedMatrix[]} centroids
 * @property {number} valueScale
 * @property {[number, number] | null} matrixRange
 * @property {string} quantity
 * @property {boolean} isAntisymmetric
 * @property {import("#pages/components/network_layout.js").Nodes} nodes
 */

/** A network has this fraction of all pairs, but at least 3 and at most 2,000. */
const EDGE_FRACTION = 0.1;
const EDGE_COUNT_RANGE = [3, 2000];

/**
 * @param {Element} container
 * @param {string} color
 */
function appendTile(container, color) {
  const tile = appendDiv(container, "centroid");
  tile.style.borderTop = `5px solid ${color}`;
  tile.style.paddingTop = "6px";
  return tile;
}

/**
 * @param {Element} container
 * @param {Centroids} run
 * @param {{ name: string, color: string }[]} legend
 */
export function showCentroidMatrices(container, run, legend) {
  const { quantity, isAntisymmetric, nodes, matrixRange } = run;
  const limits = matrixRange ?? [0, 1];
  const colorScale = createValueScale(
    isAntisymmetric ? limits.flatMap((limit) => [-limit, limit]) : limits,
  );
  for (const [state, { name, color }] of legend.entries()) {
    const { triangle, diagonal } = decodeMatrix(run.centroids[state], run.valueScale);
    const options = { labels: nodes.labels, quantity, colorScale, isAntisymmetric };
    const view = new MatrixView(appendTile(container, color), {
      ...options,
      fileStem: `state-${state}`,
      title: name,
    });
    view.show(triangle, { diagonal });
  }
}

/**
 * Returns the pairs of the greatest magnitude, and each node's mean.
 * @param {Float64Array} triangle
 * @param {Centroids} run
 */
function buildNetwork(triangle, { nodes, isAntisymmetric }) {
  const nodeCount = nodes.labels.length;
  const [minCount, maxCount] = EDGE_COUNT_RANGE;
  const edgeCount = Math.max(
    minCount,
    Math.min(maxCount, Math.round(EDGE_FRACTION * triangle.length)),
  );
  const pairs = d3.range(nodeCount).flatMap((source) =>
    d3.range(source + 1, nodeCount).map((target) => ({
      source,
      target,
      value: triangle[computePairIndex(nodeCount, source, target)],
    })),
  );
  const validPairs = pairs.filter(({ value }) => !Number.isNaN(value));
  const sums = new Float64Array(nodeCount);
  const counts = new Float64Array(nodeCount);
  for (const { source, target, value } of validPairs) {
    for (const node of [source, target]) {
      sums[node] += isAntisymmetric ? Math.abs(value) : value;
      counts[node] += 1;
    }
  }
  return {
    edges: validPairs.sort((a, b) => Math.abs(b.value) - Math.abs(a.value)).slice(0, edgeCount),
    nodeValues: Array.from(sums, (sum, node) => sum / counts[node]),
  };
}

/**
 * The centroids must have a row for each channel.
 * @param {Element} container
 * @param {Centroids} run
 * @param {{ name: string, color: string }[]} legend
 */
export function showCentroidNetworks(container, run, legend) {
  const { nodes, quantity, isAntisymmetric } = run;
  const networks = run.centroids.map((matrix) =>
    buildNetwork(decodeMatrix(matrix, run.valueScale).triangle, run),
  );
  const edgeValues = networks.flatMap(({ edges }) => edges.map(({ value }) => value));
  const sharedScene = {
    rule: `the pairs with the greatest |${quantity}|`,
    magnitudeRange: computeRange(edgeValues.map(Math.abs)),
    hasNegativeEdges: edgeValues.some((value) => value < 0),
    nodeValueName: `Mean ${isAntisymmetric ? `|${quantity}|` : quantity} of each channel`,
    colorScale: createValueScale(networks.flatMap(({ nodeValues }) => nodeValues)),
  };
  for (const [state, { name, color }] of legend.entries()) {
    const view = new NetworkView(appendTile(container, color), {
      fileStem: `state-${state}-network`,
      nodes,
      quantity,
    });
    view.show({ ...sharedScene, ...networks[state], caption: name });
  }
}
