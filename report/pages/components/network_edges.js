// Selects, styles and finds the edges of a drawn network.

import * as d3 from "#d3";
import { COLORS } from "#pages/components/colors.js";
import { formatNumber } from "#pages/components/format.js";
import { drawLegend } from "#pages/components/guides.js";
import { computeControlPoint } from "#pages/components/network_layout.js";
import { drawText, measureText } from "#pages/components/text.js";

/** @typedef {import("#pages/components/figure.js").SvgSelection} SvgSelection */
/** @typedef {import("#pages/components/network_layout.js").Layout} Layout */
/** @typedef {import("#pages/components/network_layout.js").Point} Point */

/**
 * @typedef {object} Edge
 * @property {number} source
 * @property {number} target
 * @property {number} value
 * @property {number} [lag] Positive if `target` follows `source`.
 */

const UNSIGNED_EDGE_COLOR = "#33415c";
/** It is above the magnitude of any edge. */
const REQUIRED_EDGE_PRIORITY = 100;
const MAX_HOVER_DISTANCE = 5;
/** The number of straight segments by which a curve is approximated when it is searched. */
const CURVE_SEGMENT_COUNT = 16;

/**
 * Returns at most `maxCount` of `edges`, weakest first. Each node's strongest edge has priority, so
 * that no connected node looks isolated.
 * @param {Edge[]} edges
 * @param {number} nodeCount
 * @param {number} maxCount
 */
export function selectEdges(edges, nodeCount, maxCount) {
  /** @type {(a: Edge, b: Edge) => number} */
  const compareMagnitudes = (a, b) => Math.abs(a.value) - Math.abs(b.value);
  if (edges.length <= maxCount) return edges.toSorted(compareMagnitudes);
  const priorities = new Float64Array(edges.length);
  const strongestMagnitudes = new Float64Array(nodeCount).fill(-1);
  const strongestIndices = new Int32Array(nodeCount).fill(-1);
  /** @type {(node: number, index: number) => void} */
  const updateStrongestEdge = (node, index) => {
    if (priorities[index] <= strongestMagnitudes[node]) return;
    strongestMagnitudes[node] = priorities[index];
    strongestIndices[node] = index;
  };
  for (let index = 0; index < edges.length; index++) {
    priorities[index] = Math.abs(edges[index].value);
    updateStrongestEdge(edges[index].source, index);
    updateStrongestEdge(edges[index].target, index);
  }
  for (let node = 0; node < nodeCount; node++) {
    const index = strongestIndices[node];
    if (index >= 0) priorities[index] = strongestMagnitudes[node] + REQUIRED_EDGE_PRIORITY;
  }
  const cutoff = priorities.toSorted()[edges.length - maxCount];
  const above = edges.filter((_, index) => priorities[index] > cutoff);
  const tied = edges.filter((_, index) => priorities[index] === cutoff);
  return above.concat(tied.slice(0, maxCount - above.length)).sort(compareMagnitudes);
}

/** Maps the value of an edge to its line. A denser network has thinner and paler lines. */
export class EdgeStyle {
  #maxWidth;
  #maxOpacity;

  /**
   * @param {[number, number]} magnitudeRange
   * @param {number} coverage The total length of the edges over the figure's area, in pixels.
   * @param {{ hasPositive: boolean, hasNegative: boolean }} signs
   */
  constructor(magnitudeRange, coverage, signs) {
    this.magnitudeRange = magnitudeRange;
    this.signs = signs;
    // Lines that are at most a pixel wide are several times as fast to draw.
    this.#maxWidth = Math.max(1, Math.min(4, 0.8 / Math.sqrt(coverage)));
    this.#maxOpacity = Math.max(0.12, Math.min(0.85, 0.55 / coverage));
  }

  /**
   * Returns the position of `value`'s magnitude in `magnitudeRange`, from 0 to 1.
   * @param {number} value
   */
  #getFraction(value) {
    const [min, max] = this.magnitudeRange;
    return Math.max(0, Math.min(1, (Math.abs(value) - min) / (max - min)));
  }

  /** @param {number} value */
  getWidth(value) {
    return this.#maxWidth * (0.25 + 0.75 * this.#getFraction(value));
  }

  /** @param {number} value */
  getOpacity(value) {
    return this.#maxOpacity * (0.5 + 0.5 * this.#getFraction(value));
  }

  /** @param {number} value */
  getColor(value) {
    if (value < 0) return COLORS.negative;
    return this.signs.hasNegative ? COLORS.positive : UNSIGNED_EDGE_COLOR;
  }

  /**
   * Draws the key to the widths and the signs, within `COLOR_BAR_HEIGHT` below `y`.
   * @param {SvgSelection} parent
   * @param {string} quantity
   * @param {import("#pages/components/guides.js").GuidePosition} position
   */
  drawKey(parent, quantity, { x, y, width }) {
    const group = parent.append("g").attr("class", "edge-key");
    const { hasPositive, hasNegative } = this.signs;
    const [positiveName, negativeName] = width < 260 ? ["+", "−"] : ["positive", "negative"];
    const signEntries = [
      ...(hasPositive ? [{ name: positiveName, color: this.getColor(1) }] : []),
      ...(hasNegative ? [{ name: negativeName, color: this.getColor(-1) }] : []),
    ];
    const heading = `Edge ${hasNegative ? `|${quantity}|` : quantity}`;
    const legendWidth = d3.sum(signEntries, ({ name }) => 28 + measureText(name));
    const headingWidth = Math.min(measureText(heading), width - legendWidth);
    drawText(group, heading, x, y + 7, { maxWidth: headingWidth });
    drawLegend(group, signEntries, { x: x + headingWidth + 10, y: y - 1, width });
    /** @param {number} count */
    const listMagnitudes = (count) =>
      d3.ticks(...this.magnitudeRange, count).filter((value) => value > 0);
    // A single width is not a scale.
    const magnitudes =
      d3
        .range(width < 260 ? 2 : 3, 6)
        .map(listMagnitudes)
        .find(({ length }) => length > 1) ?? this.magnitudeRange;
    const sampleWidth = Math.min(52, width / magnitudes.length);
    for (const [index, magnitude] of magnitudes.entries()) {
      const left = x + index * sampleWidth;
      group
        .append("path")
        .attr("d", `M${left} ${y + 22}h${sampleWidth - 10}`)
        .attr("stroke", hasPositive && hasNegative ? COLORS.text : signEntries[0].color)
        .attr("stroke-width", this.getWidth(magnitude));
      const middle = left + sampleWidth / 2 - 5;
      drawText(group, formatNumber(magnitude), middle, y + 37, { anchor: "middle" });
    }
  }
}

/** @param {Point} point */
function formatPoint({ x, y }) {
  return `${x.toFixed(1)},${y.toFixed(1)}`;
}

/**
 * Returns the start, the control point and the end of an edge's curve.
 * @param {Layout} layout
 * @param {Edge} edge
 */
export function computeCurve(layout, { source, target }) {
  const start = layout.points[source];
  const end = layout.points[target];
  return { start, control: computeControlPoint(layout, start, end), end };
}

/**
 * @param {Layout} layout
 * @param {Edge} edge
 */
export function formatEdgePath(layout, edge) {
  const { start, control, end } = computeCurve(layout, edge);
  return `M${formatPoint(start)}Q${formatPoint(control)} ${formatPoint(end)}`;
}

/**
 * Returns the edge that is nearest to `x` and `y`, if it is within `MAX_HOVER_DISTANCE`.
 * @param {Layout} layout
 * @param {Edge[]} edges
 * @param {number} x
 * @param {number} y
 */
export function findNearestEdge(layout, edges, x, y) {
  let nearestEdge;
  let minSquare = MAX_HOVER_DISTANCE ** 2;
  for (const edge of edges) {
    const { start, control, end } = computeCurve(layout, edge);
    let previous = start;
    for (let step = 1; step <= CURVE_SEGMENT_COUNT; step++) {
      const t = step / CURVE_SEGMENT_COUNT;
      const next = {
        x: (1 - t) ** 2 * start.x + 2 * t * (1 - t) * control.x + t ** 2 * end.x,
        y: (1 - t) ** 2 * start.y + 2 * t * (1 - t) * control.y + t ** 2 * end.y,
      };
      const dx = next.x - previous.x;
      const dy = next.y - previous.y;
      const projection = ((x - previous.x) * dx + (y - previous.y) * dy) / (dx ** 2 + dy ** 2);
      const fraction = Math.max(0, Math.min(1, projection));
      const square = (previous.x + fraction * dx - x) ** 2 + (previous.y + fraction * dy - y) ** 2;
      if (square <= minSquare) {
        minSquare = square;
        nearestEdge = edge;
      }
      previous = next;
    }
  }
  return nearestEdge;
}

/**
 * Returns a path with an arrow at each node that has lagged edges. It is the mean of those edges'
 * unit vectors, each of which points from the leading channel to the lagging one.
 * @param {Point[]} points
 * @param {Edge[]} edges
 * @param {number} nodeRadius
 */
export function formatLagArrows(points, edges, nodeRadius) {
  const sums = points.map(() => ({ x: 0, y: 0, edgeCount: 0 }));
  for (const { source, target, lag } of edges) {
    if (!lag) continue;
    const dx = points[target].x - points[source].x;
    const dy = points[target].y - points[source].y;
    const factor = Math.sign(lag) / (Math.hypot(dx, dy) || 1);
    for (const sum of [sums[source], sums[target]]) {
      sum.x += factor * dx;
      sum.y += factor * dy;
      sum.edgeCount += 1;
    }
  }
  const arrows = sums.map((sum, node) => {
    if (sum.edgeCount === 0) return "";
    const angle = Math.atan2(sum.y, sum.x);
    /** @type {(forward: number, sideways: number) => string} */
    const formatOffset = (forward, sideways) =>
      formatPoint({
        x: points[node].x + forward * Math.cos(angle) - sideways * Math.sin(angle),
        y: points[node].y + forward * Math.sin(angle) + sideways * Math.cos(angle),
      });
    const length = ((nodeRadius + 6) * Math.hypot(sum.x, sum.y)) / sum.edgeCount;
    const tip = formatOffset(nodeRadius + length, 0);
    const [headStart, headEnd] = [1, -1].map((side) =>
      formatOffset(nodeRadius + 0.6 * length, 0.25 * side * length),
    );
    return `M${formatOffset(nodeRadius, 0)}L${tip}M${headStart}L${tip}L${headEnd}`;
  });
  return arrows.join("");
}
