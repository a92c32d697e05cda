// Draws the edges and the nodes of a network: on a canvas for the screen, and as SVG for a file.

import * as d3 from "#d3";
import { COLORS } from "#pages/components/colors.js";
import { computeCurve, formatEdgePath } from "#pages/components/network_edges.js";

/** @typedef {import("#pages/components/figure.js").SvgSelection} SvgSelection */
/** @typedef {import("#pages/components/network_edges.js").Edge} Edge */
/** @typedef {import("#pages/components/network_edges.js").EdgeStyle} EdgeStyle */
/** @typedef {import("#pages/components/network_layout.js").Layout} Layout */

/**
 * @typedef {object} NodeMarks
 * @property {import("#pages/components/network_layout.js").Point[]} points
 * @property {{ color: string, opacity: number }[]} styles
 * @property {number} radius
 */

/** Smaller nodes are squares on a canvas, which are much faster to draw. */
export const MIN_ROUND_RADIUS = 3.5;
const OUTLINE_WIDTH = 0.6;

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Layout} layout
 * @param {Edge[]} edges
 * @param {EdgeStyle} style
 */
export function paintEdges(context, layout, edges, style) {
  let color = "";
  for (const edge of edges) {
    // Setting a colour costs more than drawing a short line.
    if (color !== style.getColor(edge.value)) {
      color = style.getColor(edge.value);
      context.strokeStyle = color;
    }
    context.lineWidth = style.getWidth(edge.value);
    context.globalAlpha = style.getOpacity(edge.value);
    const { start, control, end } = computeCurve(layout, edge);
    context.beginPath();
    context.moveTo(start.x, start.y);
    context.quadraticCurveTo(control.x, control.y, end.x, end.y);
    context.stroke();
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {NodeMarks} marks
 */
export function paintNodes(context, { points, styles, radius }) {
  context.lineWidth = OUTLINE_WIDTH;
  context.strokeStyle = COLORS.axis;
  const side = Math.round(1.6 * radius);
  let opacity = Number.NaN;
  for (const [color, nodes] of Map.groupBy(d3.range(points.length), (node) => styles[node].color)) {
    context.fillStyle = color;
    for (const node of nodes) {
      const { x, y } = points[node];
      if (opacity !== styles[node].opacity) {
        opacity = styles[node].opacity;
        context.globalAlpha = opacity;
      }
      if (radius < MIN_ROUND_RADIUS) {
        context.fillRect(Math.round(x - side / 2), Math.round(y - side / 2), side, side);
      } else {
        context.beginPath();
        context.arc(x, y, radius, 0, 2 * Math.PI);
        context.fill();
        context.stroke();
      }
    }
  }
}

/**
 * Returns the group that it appends to `parent`.
 * @param {SvgSelection} parent
 * @param {Layout} layout
 * @param {Edge[]} edges
 * @param {EdgeStyle} style
 */
export function appendEdges(parent, layout, edges, style) {
  const group = parent.append("g").attr("class", "edges").attr("fill", "none");
  group
    .selectAll("path")
    .data(edges)
    .join("path")
    .attr("d", (edge) => formatEdgePath(layout, edge))
    .attr("stroke", ({ value }) => style.getColor(value))
    .attr("stroke-width", ({ value }) => style.getWidth(value).toFixed(2))
    .attr("stroke-opacity", ({ value }) => style.getOpacity(value).toFixed(2));
  return group;
}

/**
 * @param {SvgSelection} parent
 * @param {NodeMarks} marks
 */
export function appendNodes(parent, { points, styles, radius }) {
  parent
    .append("g")
    .attr("class", "nodes")
    .attr("stroke", radius < MIN_ROUND_RADIUS ? null : COLORS.axis)
    .attr("stroke-width", OUTLINE_WIDTH)
    .selectAll("circle")
    .data(points)
    .join("circle")
    .attr("cx", ({ x }) => x.toFixed(1))
    .attr("cy", ({ y }) => y.toFixed(1))
    .attr("r", radius.toFixed(1))
    .attr("fill", (_, node) => styles[node].color)
    .attr("opacity", (_, node) => styles[node].opacity);
}
