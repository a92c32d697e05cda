// Axes, colour bars and legends.

import * as d3 from "#d3";
import { COLORS } from "#pages/components/colors.js";
import { drawText, FONT_SIZE, measureText } from "#pages/components/text.js";

/** @typedef {import("#pages/components/figure.js").SvgSelection} SvgSelection */
/** @typedef {import("#pages/components/colors.js").ColorScale} ColorScale */
/** @typedef {d3.ScaleLinear<number, number>} Scale */
/** @typedef {{ x: number, y: number, width: number }} GuidePosition */

/**
 * @typedef {object} AxisOptions
 * @property {string} [label]
 * @property {boolean} [isInteger] Whether only integers get ticks.
 */

/** The height of a horizontal axis with its label, and of a colour bar with its own, in pixels. */
export const X_AXIS_HEIGHT = 38;
export const COLOR_BAR_HEIGHT = 46;
const TICK_SPACING_PIXELS = { x: 80, y: 36 };
const COLOR_BAR_STEP_COUNT = 64;
const LEGEND_ROW_HEIGHT = 16;

/**
 * Returns round tick values, and a format with enough digits to tell them apart.
 * @param {Scale} scale
 * @param {number} spacing The preferred distance between ticks, in pixels.
 */
function chooseTicks(scale, spacing, isInteger = false) {
  const [start, end] = scale.range();
  const [min, max] = scale.domain();
  let count = Math.max(2, Math.abs(end - start) / spacing);
  if (isInteger) count = Math.max(1, Math.min(count, Math.abs(max - min)));
  const magnitude = Math.max(Math.abs(min), Math.abs(max));
  const hasManyZeros = magnitude < 1e-4 || Math.abs(d3.tickStep(min, max, count)) >= 1e6;
  return {
    values: scale.ticks(count).filter((value) => !isInteger || Number.isInteger(value)),
    format: scale.tickFormat(count, hasManyZeros ? "~e" : undefined),
  };
}

/**
 * Like `chooseTicks`, but widens `spacing` if the labels need that.
 * @param {Scale} scale
 * @param {number} spacing
 */
function chooseHorizontalTicks(scale, spacing, isInteger = false) {
  const { values, format } = chooseTicks(scale, spacing, isInteger);
  const tickWidth = d3.max(values, (value) => measureText(format(value))) ?? 0;
  return chooseTicks(scale, Math.max(spacing, 1.8 * tickWidth), isInteger);
}

/**
 * @param {SvgSelection} parent
 * @param {d3.Axis<d3.NumberValue>} axis
 * @param {ReturnType<typeof chooseTicks>} ticks
 */
function appendAxis(parent, axis, { values, format }) {
  const group = parent
    .append("g")
    .call(axis.tickValues(values).tickFormat(format).tickSize(4).tickSizeOuter(0))
    .attr("font-size", FONT_SIZE)
    .attr("font-family", null);
  group.selectAll("line, path").attr("stroke", COLORS.axis);
  group.selectAll("text").attr("fill", COLORS.text);
  return group;
}

/**
 * Returns the width that `drawYAxis` needs.
 * @param {Scale} y
 * @param {AxisOptions} options
 */
export function measureYAxis(y, { label, isInteger } = {}) {
  const { values, format } = chooseTicks(y, TICK_SPACING_PIXELS.y, isInteger);
  const tickWidth = d3.max(values, (value) => measureText(format(value))) ?? 0;
  return Math.ceil(tickWidth) + (label ? 28 : 10);
}

/**
 * @param {SvgSelection} parent
 * @param {Scale} y
 * @param {number} left The x coordinate of the axis line.
 * @param {AxisOptions & { gridWidth?: number }} options
 */
export function drawYAxis(parent, y, left, options = {}) {
  const ticks = chooseTicks(y, TICK_SPACING_PIXELS.y, options.isInteger);
  const group = appendAxis(parent, d3.axisLeft(y), ticks)
    .attr("class", "y-axis")
    .attr("transform", `translate(${left} 0)`);
  if (options.gridWidth) {
    group
      .selectAll(".tick")
      .append("line")
      .attr("x1", 1)
      .attr("x2", options.gridWidth)
      .attr("stroke", COLORS.grid);
  }
  if (options.label) {
    const x = 8 - measureYAxis(y, options);
    drawText(group, options.label, x, d3.mean(y.range()) ?? 0, { anchor: "middle", angle: -90 });
  }
}

/**
 * @param {SvgSelection} parent
 * @param {Scale} x
 * @param {number} bottom The y coordinate of the axis line.
 * @param {AxisOptions} options
 */
export function drawXAxis(parent, x, bottom, { label, isInteger } = {}) {
  const ticks = chooseHorizontalTicks(x, TICK_SPACING_PIXELS.x, isInteger);
  const group = appendAxis(parent, d3.axisBottom(x).tickPadding(5), ticks)
    .attr("class", "x-axis")
    .attr("transform", `translate(0 ${bottom})`);
  if (label) drawText(group, label, d3.mean(x.range()) ?? 0, 30, { anchor: "middle" });
}

/**
 * Draws both axes and horizontal grid lines. The scales' ranges are the bounds of the plot.
 * @param {SvgSelection} parent
 * @param {Scale} x
 * @param {Scale} y
 * @param {{ xLabel?: string, yLabel?: string, hasIntegerX?: boolean, hasIntegerY?: boolean }} options
 */
export function drawAxes(parent, x, y, { xLabel, yLabel, hasIntegerX, hasIntegerY } = {}) {
  const left = Math.min(...x.range());
  const gridWidth = Math.max(...x.range()) - left;
  drawYAxis(parent, y, left, { label: yLabel, isInteger: hasIntegerY, gridWidth });
  drawXAxis(parent, x, Math.max(...y.range()), { label: xLabel, isInteger: hasIntegerX });
}

/**
 * Draws `label`, the bar and its ticks, within `COLOR_BAR_HEIGHT` below `y`.
 * @param {SvgSelection} parent
 * @param {ColorScale} scale
 * @param {string} label
 * @param {GuidePosition} position
 */
export function drawColorBar(parent, scale, label, { x, y, width }) {
  const group = parent.append("g").attr("class", "color-bar");
  drawText(group, label, x, y + 7, { maxWidth: width + 16 });
  const position = d3.scaleLinear(scale.domain(), [x, x + width]);
  const stepWidth = width / COLOR_BAR_STEP_COUNT;
  group
    .selectAll("rect")
    .data(d3.range(COLOR_BAR_STEP_COUNT).map((step) => x + step * stepWidth))
    .join("rect")
    .attr("x", (left) => left)
    .attr("y", y + 17)
    .attr("width", (left) => Math.min(stepWidth + 1, x + width - left))
    .attr("height", 9)
    .attr("fill", (left) => scale(position.invert(left + stepWidth / 2)));
  appendAxis(group, d3.axisBottom(position), chooseHorizontalTicks(position, 55))
    .attr("transform", `translate(0 ${y + 26})`)
    .select(".domain")
    .remove();
}

/**
 * Returns the offset of each entry in a legend that wraps at `width`, and the legend's height.
 * @param {{ name: string }[]} entries
 * @param {number} width
 */
export function layOutLegend(entries, width) {
  let x = 0;
  let y = 0;
  const offsets = entries.map(({ name }) => {
    const entryWidth = Math.min(width, 28 + measureText(name));
    if (x + entryWidth > width) {
      x = 0;
      y += LEGEND_ROW_HEIGHT;
    }
    x += entryWidth;
    return { x: x - entryWidth, y };
  });
  return { offsets, height: entries.length > 0 ? y + LEGEND_ROW_HEIGHT : 0 };
}

/**
 * Draws a swatch and a name for each entry, and returns the height of all rows.
 * @param {SvgSelection} parent
 * @param {{ name: string, color: string }[]} entries
 * @param {GuidePosition} position
 */
export function drawLegend(parent, entries, { x, y, width }) {
  const group = parent.append("g").attr("class", "legend");
  const { offsets, height } = layOutLegend(entries, width);
  for (const [index, { name, color }] of entries.entries()) {
    const left = x + offsets[index].x;
    const middle = y + offsets[index].y + LEGEND_ROW_HEIGHT / 2;
    group
      .append("rect")
      .attr("x", left)
      .attr("y", middle - 5)
      .attr("width", 10)
      .attr("height", 10)
      .attr("rx", 2)
      .attr("fill", color);
    drawText(group, name, left + 14, middle, { maxWidth: width - 14 });
  }
  return height;
}
