// Positions the nodes of a network, and the curves of its edges.

import * as d3 from "#d3";

/** @typedef {import("#pages/components/figure.js").Area} Area */
/** @typedef {{ x: number, y: number }} Point */

/**
 * @typedef {object} Nodes
 * @property {string[]} labels
 * @property {(number | null)[]} x
 * @property {(number | null)[]} y
 * @property {boolean} yPointsUp
 * @property {string | null} [unit] The unit of the positions, if it is known.
 */

/**
 * @typedef {object} Layout
 * @property {"circle" | "plane" | "probe"} kind
 * @property {Point[]} points
 * @property {Point} center
 * @property {number} spacing The median distance from a node to the nearest other one.
 * @property {d3.ScaleLinear<number, number>} [depthScale] Maps a probe's y positions to pixels.
 */

/** A layout that is narrower than this fraction of its height is a probe. */
const MAX_PROBE_ASPECT_RATIO = 0.35;
const PLANE_MARGIN = 26;
/** The height of the row of nodes that have no position. */
const UNPOSITIONED_ROW_HEIGHT = 44;
const PROBE_COLUMN_WIDTH = 16;
/** The spacing is estimated from about this many nodes. */
const SPACING_SAMPLE_COUNT = 100;
/** The distance of an edge's control point from its chord, as a fraction of the chord's length. */
const CURVATURES = { plane: 0.2, probe: 1 };

/** @param {Point[]} points */
function estimateSpacing(points) {
  const step = Math.ceil(points.length / SPACING_SAMPLE_COUNT);
  const squares = d3.range(0, points.length, step).map((index) => {
    const { x, y } = points[index];
    return d3.min(points, (other) => (other.x - x) ** 2 + (other.y - y) ** 2 || undefined);
  });
  return Math.sqrt(d3.median(squares) ?? 1e4);
}

/**
 * @param {number} nodeCount
 * @param {Area} area
 * @param {number} labelWidth
 * @returns {Omit<Layout, "spacing">}
 */
function layOutCircle(nodeCount, { left, top, right, bottom }, labelWidth) {
  const center = { x: (left + right) / 2, y: (top + bottom) / 2 };
  const radius = Math.min(right - left, bottom - top) / 2 - labelWidth - 14;
  const points = d3.range(nodeCount).map((index) => {
    const [x, y] = d3.pointRadial((2 * Math.PI * index) / nodeCount, radius);
    return { x: center.x + x, y: center.y + y };
  });
  return { kind: "circle", points, center };
}

/**
 * Lays out `nodes` at their positions, of which at least two differ.
 * @param {Nodes} nodes
 * @param {Area} area
 * @param {number} labelWidth
 * @returns {Omit<Layout, "spacing">}
 */
function layOutPositions(nodes, area, labelWidth) {
  const unpositionedCount = nodes.x.filter((x) => x === null).length;
  const [minX, maxX] = d3.extent(nodes.x, (x) => x).map(Number);
  const [minY, maxY] = d3.extent(nodes.y, (y) => y).map(Number);
  const isProbe = maxX - minX < MAX_PROBE_ASPECT_RATIO * (maxY - minY);
  const margin = isProbe ? 10 : PLANE_MARGIN;
  const top = area.top + margin;
  const bottom = area.bottom - margin - (unpositionedCount > 0 ? UNPOSITIONED_ROW_HEIGHT : 0);
  const width = area.right - area.left - 2 * margin;
  const pixelsPerUnit = Math.min(width / (maxX - minX), (bottom - top) / (maxY - minY));
  const center = { x: (area.left + area.right) / 2, y: (top + bottom) / 2 };
  let halfWidth = (pixelsPerUnit * (maxX - minX)) / 2;
  if (isProbe) {
    // The columns are spread out, between the labels on the left and the edges on the right.
    const columnsWidth = PROBE_COLUMN_WIDTH * (new Set(nodes.x).size - 1);
    halfWidth = Math.max(halfWidth, Math.min(columnsWidth, 0.3 * width) / 2);
    center.x = area.left + Math.min(0.5 * width, 84 + 2 * labelWidth) + halfWidth;
  }
  const halfHeight = ((nodes.yPointsUp ? -1 : 1) * pixelsPerUnit * (maxY - minY)) / 2;
  const xScale = d3.scaleLinear([minX, maxX], [center.x - halfWidth, center.x + halfWidth]);
  const yScale = d3.scaleLinear([minY, maxY], [center.y - halfHeight, center.y + halfHeight]);
  const rowScale = d3.scaleLinear([0, unpositionedCount + 1], [area.left + margin, area.right]);
  let rowPosition = 0;
  const points = nodes.x.map((x, index) =>
    x === null
      ? { x: rowScale(++rowPosition), y: area.bottom - PLANE_MARGIN }
      : { x: xScale(x), y: yScale(nodes.y[index] ?? 0) },
  );
  return isProbe
    ? { kind: "probe", points, center, depthScale: yScale }
    : { kind: "plane", points, center };
}

/**
 * Lays out `nodes` at their positions, or on a circle if fewer than two different ones are known.
 * @param {Nodes} nodes
 * @param {Area} area
 * @param {number} labelWidth The width of the longest label.
 * @returns {Layout}
 */
export function layOutNodes(nodes, area, labelWidth) {
  const hasPositions = [nodes.x, nodes.y].some(
    (coordinates) => new Set(coordinates.filter((value) => value !== null)).size > 1,
  );
  const layout = hasPositions
    ? layOutPositions(nodes, area, labelWidth)
    : layOutCircle(nodes.labels.length, area, labelWidth);
  return { ...layout, spacing: estimateSpacing(layout.points) };
}

/**
 * Applies `transform` to the positions. A probe is zoomed only in depth.
 * @param {Layout} layout
 * @param {d3.ZoomTransform} transform
 * @returns {Layout}
 */
export function zoomLayout(layout, transform) {
  /** @param {Point} point */
  const zoomPoint = ({ x, y }) => ({
    x: layout.kind === "probe" ? x : transform.applyX(x),
    y: transform.applyY(y),
  });
  const points = layout.points.map(zoomPoint);
  return {
    kind: layout.kind,
    points,
    center: zoomPoint(layout.center),
    spacing: layout.kind === "probe" ? estimateSpacing(points) : layout.spacing * transform.k,
    depthScale: layout.depthScale && transform.rescaleY(layout.depthScale),
  };
}

/**
 * Returns the control point of the quadratic curve between two nodes. Longer edges bend further,
 * so the edges along one row or column do not cover each other.
 * @param {Layout} layout
 * @param {Point} start
 * @param {Point} end
 * @returns {Point}
 */
export function computeControlPoint({ kind, center }, start, end) {
  const x = (start.x + end.x) / 2;
  const y = (start.y + end.y) / 2;
  const dx = end.x - start.x;
  const dy = end.y - start.y;
  if (kind === "circle") {
    const diameter = 2 * Math.hypot(start.x - center.x, start.y - center.y);
    const pull = Math.min(0.75, 0.03 + (1.2 * Math.hypot(dx, dy)) / diameter);
    return { x: x + pull * (center.x - x), y: y + pull * (center.y - y) };
  }
  // An edge bends towards the centre of a plane, so it stays in the figure, and to a probe's right.
  const side = kind === "plane" ? dy * (center.x - x) - dx * (center.y - y) : dy;
  const curvature = side < -1e-6 ? -CURVATURES[kind] : CURVATURES[kind];
  return { x: x + curvature * dy, y: y - curvature * dx };
}
