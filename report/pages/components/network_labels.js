// Draws as many of a network's node labels as can be read. Zooming in shows the others.

import * as d3 from "#d3";
import { containsPoint } from "#pages/components/figure.js";
import { drawText, measureText } from "#pages/components/text.js";

/** @typedef {import("#pages/components/figure.js").Area} Area */
/** @typedef {import("#pages/components/figure.js").SvgSelection} SvgSelection */
/** @typedef {import("#pages/components/network_layout.js").Layout} Layout */

/**
 * @typedef {object} LabelSet
 * @property {string[]} texts
 * @property {number} maxWidth The most that a label takes at `LABEL_SIZE`.
 */

export const LABEL_SIZE = 11;
const MIN_LABEL_SIZE = 8;
const MAX_LABELLED_RADIUS = 15;
const MAX_RADIUS = 7;
/** If nodes are closer than this, labels are spread out so that they do not hide the network. */
const MIN_LABELLED_SPACING = 18;

/**
 * Returns the radius of the nodes, and the size of the labels if they fit inside.
 * @param {Layout} layout
 * @param {LabelSet} labels
 */
export function chooseNodeSize({ kind, spacing }, { maxWidth }) {
  const radius = Math.min(0.4 * spacing, MAX_LABELLED_RADIUS);
  const innerLabelSize = Math.min(LABEL_SIZE, radius, (LABEL_SIZE * (2 * radius - 4)) / maxWidth);
  if (kind === "plane" && innerLabelSize >= MIN_LABEL_SIZE) return { radius, innerLabelSize };
  return { radius: Math.max(1.5, Math.min(radius, MAX_RADIUS)), innerLabelSize: undefined };
}

/**
 * @param {SvgSelection} group
 * @param {Layout} layout
 * @param {LabelSet} labels
 * @param {number[]} nodes
 * @param {number} radius
 */
function drawRadialLabels(group, { points, center, spacing }, labels, nodes, radius) {
  const step = spacing >= MIN_LABEL_SIZE ? 1 : Math.ceil(LABEL_SIZE / spacing);
  const size = Math.min(LABEL_SIZE, step * spacing);
  // The last label must not overlap the first.
  for (const node of nodes.filter((node) => node % step === 0 && node + step <= points.length)) {
    const angle = Math.atan2(points[node].y - center.y, points[node].x - center.x);
    const isOnLeft = Math.cos(angle) < -1e-9;
    const x = points[node].x + (radius + 4) * Math.cos(angle);
    const y = points[node].y + (radius + 4) * Math.sin(angle);
    drawText(group, labels.texts[node], x, y, {
      size,
      anchor: isOnLeft ? "end" : "start",
      angle: (angle * 180) / Math.PI + (isOnLeft ? 180 : 0),
      maxWidth: labels.maxWidth,
    });
  }
}

/**
 * Lists the nodes at each depth to the left of the probe.
 * @param {SvgSelection} group
 * @param {Layout} layout
 * @param {LabelSet} labels
 * @param {number[]} nodes
 * @param {number} radius
 */
function drawProbeLabels(group, { points }, labels, nodes, radius) {
  const x = (d3.min(points, (point) => point.x) ?? 0) - radius - 6;
  const rows = d3.groups(nodes, (node) => points[node].y);
  let previousY = Number.NEGATIVE_INFINITY;
  for (const [y, rowNodes] of d3.sort(rows, ([y]) => y)) {
    if (y - previousY < LABEL_SIZE + 2) continue;
    previousY = y;
    const texts = d3.sort(rowNodes, (node) => points[node].x).map((node) => labels.texts[node]);
    drawText(group, texts.join(", "), x, y, { size: 10, anchor: "end", maxWidth: x - 66 });
  }
}

/**
 * Draws each label below its node, unless it would overlap an earlier one.
 * @param {SvgSelection} group
 * @param {Layout} layout
 * @param {LabelSet} labels
 * @param {number[]} nodes
 * @param {number} radius
 */
function drawAdjacentLabels(group, { points, spacing }, labels, nodes, radius) {
  const size = 10;
  const padding = spacing < MIN_LABELLED_SPACING ? 60 : 2;
  group.attr("stroke", "white").attr("stroke-width", 2.5).attr("stroke-linejoin", "round");
  group.attr("paint-order", "stroke");
  /** @type {{ x: number, y: number, width: number }[]} */
  const boxes = [];
  for (const node of nodes) {
    const { x, y } = points[node];
    /** @param {number} width */
    const overlapsAny = (width) =>
      boxes.some(
        (box) =>
          Math.abs(box.y - y) < size + padding &&
          Math.abs(box.x - x) < (box.width + width) / 2 + padding,
      );
    if (overlapsAny(0)) continue;
    const width = Math.min(labels.maxWidth, measureText(labels.texts[node], size));
    if (overlapsAny(width)) continue;
    boxes.push({ x, y, width });
    const maxWidth = labels.maxWidth;
    drawText(group, labels.texts[node], x, y + radius + 7, { size, anchor: "middle", maxWidth });
  }
}

/**
 * Draws the labels of the nodes in `area`. One that is inside its node has the node's index as datum.
 * @param {SvgSelection} parent
 * @param {Layout} layout
 * @param {LabelSet} labels
 * @param {Area} area
 */
export function drawNodeLabels(parent, layout, labels, area) {
  const { points, kind } = layout;
  const nodes = d3
    .range(points.length)
    .filter((node) => containsPoint(area, points[node].x, points[node].y));
  const { radius, innerLabelSize: size } = chooseNodeSize(layout, labels);
  const group = parent.append("g").attr("class", "labels");
  if (size === undefined) {
    const drawers = { circle: drawRadialLabels, probe: drawProbeLabels, plane: drawAdjacentLabels };
    drawers[kind](group, layout, labels, nodes, radius);
    return;
  }
  for (const node of nodes) {
    drawText(group, labels.texts[node], points[node].x, points[node].y, { size, anchor: "middle" })
      .attr("class", "inner-label")
      .datum(node);
  }
}
