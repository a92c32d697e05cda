// Decodes the frames that frames.rs encodes. A frame is one window's network and matrix.

import * as d3 from "#d3";
import { createValueScale, listCategoryColors } from "#pages/components/colors.js";
import {
  decodeFixedPoint,
  decodeFloat32,
  decodeInt16,
  decodeInt32,
} from "#pages/components/decode.js";
import { formatColumnName, formatNumber, formatTime } from "#pages/components/format.js";

/** @typedef {import("#pages/components/network_edges.js").Edge} Edge */
/** @typedef {import("#pages/components/colors.js").ColorScale} ColorScale */
/** @typedef {[number, number] | null} ValueRange */
/** @typedef {{ triangle: string, diagonal?: string }} EncodedMatrix */

/**
 * @typedef {object} Frame
 * @property {number} window
 * @property {[number, number]} span
 * @property {string | null} label
 * @property {number} edgeCount The number of edges in the network, of which `edges` may lack some.
 * @property {string} nodeValues
 * @property {{ nodes: string, values: string, lags?: string }} edges
 * @property {EncodedMatrix} [matrix]
 */

/**
 * @typedef {object} Rule
 * @property {string} description
 * @property {"positive" | "negative" | "both"} sign
 * @property {number | null} threshold It is null if the rule is a density.
 * @property {boolean} hasTest Whether an edge must also be significant.
 */

/**
 * @typedef {object} FramesData
 * @property {import("#pages/components/network_layout.js").Nodes} nodes
 * @property {string} quantity
 * @property {number} valueScale
 * @property {boolean} isAntisymmetric
 * @property {boolean} isUnsigned
 * @property {boolean} hasMatrices If not, a frame's matrix is 0 for a pair that is not an edge.
 * @property {boolean} hasAllChannels
 * @property {string} timeUnit
 * @property {number | null} sampleRate
 * @property {Rule} rule
 * @property {string[]} nodeValueNames
 * @property {ValueRange[]} nodeRanges
 * @property {ValueRange} magnitudeRange
 * @property {ValueRange} matrixRange
 * @property {Frame[]} frames
 */

/** How strong a value is under each sign, and how that strength is written. */
const STRENGTHS = {
  positive: { compute: (/** @type {number} */ value) => value, prefix: "", suffix: "" },
  negative: { compute: (/** @type {number} */ value) => -value, prefix: "-", suffix: "" },
  both: { compute: Math.abs, prefix: "|", suffix: "|" },
};

/**
 * @param {EncodedMatrix} matrix
 * @param {number} valueScale
 */
export function decodeMatrix({ triangle, diagonal }, valueScale) {
  return {
    triangle: decodeFixedPoint(triangle, valueScale),
    diagonal: diagonal === undefined ? undefined : decodeFixedPoint(diagonal, valueScale),
  };
}

/**
 * @param {number} windowIndex
 * @param {ArrayLike<number>} span
 * @param {string} timeUnit
 */
export function describeWindow(windowIndex, span, timeUnit) {
  const interval = `${formatTime(span[0])} to ${formatTime(span[1])} ${timeUnit}`;
  return `Window ${formatNumber(windowIndex)}: ${interval}`;
}

/**
 * Returns a scale that gives each integer below `count` its own colour.
 * @param {number} count
 * @returns {ColorScale}
 */
function createCategoryScale(count) {
  const colors = listCategoryColors(count);
  return d3.scaleSequential(
    [-0.5, count - 0.5],
    (fraction) => colors[Math.min(count - 1, Math.floor(fraction * count))],
  );
}

export class NetworkFrames {
  #nodeScales;
  /** @type {{ frame: Frame, matrix: ReturnType<typeof decodeMatrix> } | undefined} */
  #lastDecoded;

  /** @param {FramesData} data */
  constructor(data) {
    this.data = data;
    this.nodes = data.nodes;
    this.quantity = data.quantity;
    this.ruleDescription = data.rule.description;
    this.count = data.frames.length;
    /** The frame with the most edges. */
    this.initialFrame = d3.maxIndex(data.frames, (frame) => frame.edgeCount);
    this.#nodeScales = data.nodeRanges.map((range, index) =>
      data.nodeValueNames[index] === "community"
        ? createCategoryScale((range?.[1] ?? 0) + 1)
        : createValueScale(range ?? []),
    );
    const { matrix } = data.frames[0];
    /** Whether a threshold selects among all pairs, rather than among the rule's edges. */
    this.hasAllPairs = data.hasMatrices && !data.rule.hasTest && !!matrix && !matrix.diagonal;
    const { prefix, suffix } = STRENGTHS[data.rule.sign];
    /** What a threshold applies to, such as "|r|". */
    this.strengthName = prefix + data.quantity + suffix;
  }

  /**
   * Returns the options of a `MatrixView` for the run's values.
   * @param {ValueRange | number[]} limits Values that include the lowest and the highest.
   */
  getMatrixOptions(limits) {
    const { isAntisymmetric, isUnsigned } = this.data;
    const isSigned = isAntisymmetric || (isUnsigned ? false : undefined);
    const colorScale = createValueScale(limits ?? [], isSigned);
    return { labels: this.nodes.labels, quantity: this.quantity, isAntisymmetric, colorScale };
  }

  /**
   * Returns the title of a metric or of a node's value.
   * @param {string} name
   */
  formatValueName(name) {
    if (name !== "mean_r") return formatColumnName(name);
    return `Mean ${this.data.isAntisymmetric ? `|${this.quantity}|` : this.quantity}`;
  }

  /**
   * Describes the rule, or what `threshold` makes of it.
   * @param {number} [threshold]
   */
  describeRule(threshold) {
    const { rule } = this.data;
    if (threshold === undefined) return rule.description;
    const condition = `${this.strengthName} > ${threshold}`;
    const replacesRule = this.hasAllPairs || (rule.threshold !== null && !rule.hasTest);
    return replacesRule ? `edges where ${condition}` : `${condition}, among ${rule.description}`;
  }

  /** @param {number} frameIndex */
  describeFrame(frameIndex) {
    const { window, span, label } = this.data.frames[frameIndex];
    return describeWindow(window, span, this.data.timeUnit) + (label ? ` (${label})` : "");
  }

  /** @param {number} frameIndex */
  getMatrix(frameIndex) {
    const frame = this.data.frames[frameIndex];
    if (this.#lastDecoded?.frame !== frame) {
      const matrix = decodeMatrix(frame.matrix ?? { triangle: "" }, this.data.valueScale);
      this.#lastDecoded = { frame, matrix };
    }
    return this.#lastDecoded.matrix;
  }

  /**
   * @param {number} frameIndex
   * @param {{ threshold?: number, nodeValueIndex?: number }} options The other values of the nodes
   *   than their means belong to the rule, so a scene with a `threshold` has none.
   * @returns {import("#pages/components/network_view.js").Scene}
   */
  buildScene(frameIndex, { threshold, nodeValueIndex = 0 } = {}) {
    const { frames, nodeValueNames, magnitudeRange, rule, sampleRate } = this.data;
    const frame = frames[frameIndex];
    const nodeCount = this.nodes.labels.length;
    const nodeValues = decodeFloat32(frame.nodeValues);
    const names = (threshold === undefined ? nodeValueNames : nodeValueNames.slice(0, 1)).map(
      (name) => this.formatValueName(name),
    );
    const valueIndex = threshold === undefined ? nodeValueIndex : 0;
    const [minMagnitude, maxMagnitude] = magnitudeRange ?? [0, 1];
    const thinnest = threshold ?? Math.max(0, rule.threshold ?? minMagnitude);
    return {
      ...(threshold === undefined
        ? { edges: this.#decodeEdges(frame), edgeCount: frame.edgeCount }
        : this.#applyThreshold(frameIndex, threshold)),
      caption: this.describeFrame(frameIndex),
      rule: this.describeRule(threshold),
      magnitudeRange: [thinnest, Math.max(maxMagnitude, thinnest + 0.01)],
      hasNegativeEdges: rule.sign !== "positive",
      lagUnit: frame.edges.lags === undefined ? undefined : sampleRate ? "ms" : "samples",
      nodeValues: nodeValues.subarray(valueIndex * nodeCount, (valueIndex + 1) * nodeCount),
      nodeValueName: `${names[valueIndex]} of each channel`,
      colorScale: this.#nodeScales[valueIndex],
      describeNode: (node) =>
        names.map((name, index) => [name, nodeValues[index * nodeCount + node]]),
    };
  }

  /**
   * @param {Frame} frame
   * @returns {Edge[]}
   */
  #decodeEdges({ edges }) {
    const { valueScale, sampleRate } = this.data;
    const nodes = decodeInt16(edges.nodes);
    const lags = edges.lags === undefined ? undefined : decodeInt32(edges.lags);
    const lagFactor = sampleRate ? 1000 / sampleRate : 1;
    const values = decodeFixedPoint(edges.values, valueScale);
    return d3.range(values.length).map((index) => ({
      source: nodes[2 * index],
      target: nodes[2 * index + 1],
      value: values[index],
      lag: lags && lags[index] * lagFactor,
    }));
  }

  /**
   * @param {number} frameIndex
   * @param {number} threshold
   */
  #applyThreshold(frameIndex, threshold) {
    const frame = this.data.frames[frameIndex];
    const computeStrength = STRENGTHS[this.data.rule.sign].compute;
    const storedEdges = this.#decodeEdges(frame);
    const nodeCount = this.nodes.labels.length;
    if (!this.hasAllPairs) {
      const edges = storedEdges.filter(({ value }) => computeStrength(value) > threshold);
      // Beyond one edge for each node, the stored edges are stronger than all others.
      const hasStrongest =
        this.data.hasAllChannels && storedEdges.length - edges.length > nodeCount;
      return { edges, isEdgeCountMinimum: storedEdges.length < frame.edgeCount && !hasStrongest };
    }
    const laggedEdges = frame.edges.lags === undefined ? [] : storedEdges;
    const lags = new Map(
      laggedEdges.map((edge) => [edge.source * nodeCount + edge.target, edge.lag]),
    );
    const { triangle } = this.getMatrix(frameIndex);
    /** @type {Edge[]} */
    const edges = [];
    let pairIndex = 0;
    for (let source = 0; source < nodeCount; source++) {
      for (let target = source + 1; target < nodeCount; target++) {
        const value = triangle[pairIndex++];
        if (computeStrength(value) > threshold) {
          edges.push({ source, target, value, lag: lags.get(source * nodeCount + target) });
        }
      }
    }
    return { edges };
  }
}
