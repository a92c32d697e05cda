// Measures and draws the text of figures.

import * as d3 from "#d3";
import { COLORS } from "#pages/components/colors.js";

/** @typedef {import("#pages/components/figure.js").SvgSelection} SvgSelection */

/**
 * @typedef {object} TextStyle
 * @property {number} [size]
 * @property {"start" | "middle" | "end"} [anchor]
 * @property {string} [color]
 * @property {boolean} [isBold]
 * @property {number} [angle] The clockwise rotation about the anchor, in degrees.
 * @property {number} [maxWidth] A longer text is cut, and ends in an ellipsis.
 */

export const FONT_FAMILY = "Helvetica, Arial, sans-serif";
export const FONT_SIZE = 11;
const MAX_MEASURED_TEXTS = 256;

const context = /** @type {CanvasRenderingContext2D} */ (
  document.createElement("canvas").getContext("2d")
);
context.font = `100px ${FONT_FAMILY}`;

/** @param {string} text */
export function measureText(text, size = FONT_SIZE) {
  return (context.measureText(text).width * size) / 100;
}

/**
 * Returns the width of the widest of `texts`. Only those with the most characters are measured.
 * @param {string[]} texts
 * @param {number} size
 */
export function measureWidest(texts, size) {
  const longest = d3.sort(texts, (text) => -text.length).slice(0, MAX_MEASURED_TEXTS);
  return Math.ceil(d3.max(longest, (text) => measureText(text, size)) ?? 0);
}

/**
 * @param {string} text
 * @param {number} size
 * @param {number} maxWidth
 */
function truncateText(text, size, maxWidth) {
  if (measureText(text, size) <= maxWidth + 0.5) return text;
  const characters = [...text];
  while (characters.length > 1 && measureText(`${characters.join("")}…`, size) > maxWidth) {
    characters.pop();
  }
  return `${characters.join("")}…`;
}

/**
 * Draws `text`, centred vertically on `y`.
 * @param {SvgSelection} parent
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {TextStyle} style
 */
export function drawText(parent, text, x, y, style = {}) {
  const { size = FONT_SIZE, anchor = "start", color = COLORS.text, isBold, angle } = style;
  // Bold letters are about 8% wider.
  const measuredSize = isBold ? 1.08 * size : size;
  return parent
    .append("text")
    .attr("x", x)
    .attr("y", y)
    .attr("dy", "0.35em")
    .attr("font-size", size)
    .attr("font-weight", isBold ? "bold" : null)
    .attr("text-anchor", anchor)
    .attr("fill", color)
    .attr("transform", angle ? `rotate(${angle} ${x} ${y})` : null)
    .text(style.maxWidth === undefined ? text : truncateText(text, measuredSize, style.maxWidth));
}
