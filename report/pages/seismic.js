// The report of `corral stack` and `corral migrate`. Its data comes from seismic.rs.

import * as d3 from "#d3";
import { decodeBytes } from "#pages/components/decode.js";
import { createHtml, getElement } from "#pages/components/dom.js";
import { appendImage, containsPoint, Figure, TITLE_HEIGHT } from "#pages/components/figure.js";
import { formatTime } from "#pages/components/format.js";
import {
  COLOR_BAR_HEIGHT,
  drawColorBar,
  drawXAxis,
  drawYAxis,
  measureYAxis,
  X_AXIS_HEIGHT,
} from "#pages/components/guides.js";
import { hideTooltip, showTooltip } from "#pages/components/tooltip.js";
import { formatLevel, listLevelColors, renderIndexedImage } from "#pages/levels.js";
import { data } from "#pages/report.js";
import { showRunDescription } from "#pages/run_description.js";

/**
 * @typedef {object} Section
 * @property {string} name
 * @property {number} width The number of columns of `levels`.
 * @property {string} levels
 * @property {[number, number]} range The values of the lowest and the highest level.
 * @property {boolean} isVelocity
 * @property {string} horizontalAxis
 * @property {[number, number]} horizontalRange The coordinates of the first and the last column.
 * @property {[number, number]} verticalRange Those of the first and the last row.
 * @property {string} unit The unit of the vertical axis.
 */

const MIN_LEFT_MARGIN = 62;
/** Half of a label such as "6,075,000" fits in this margin. */
const RIGHT_MARGIN = 30;
const TOP = TITLE_HEIGHT + 6;

/**
 * Returns the outer edges of `count` cells, given the centres of the first and the last.
 * @param {[number, number]} centers
 * @param {number} count
 */
function computeEdges([first, last], count) {
  const halfCell = count > 1 ? (last - first) / (count - 1) / 2 : 0.5;
  return [first - halfCell, last + halfCell];
}

/** @param {Section} section */
function showSection(section) {
  const { name, range, isVelocity, horizontalRange, verticalRange } = section;
  const levels = decodeBytes(section.levels);
  const rowCount = levels.length / section.width;
  const interpolateColor = isVelocity ? d3.interpolateViridis : d3.interpolateRgb("white", "black");
  const image = renderIndexedImage(levels, section.width, listLevelColors(interpolateColor));
  const colorDomain = [range[0], range[1] > range[0] ? range[1] : range[0] + 1];
  const colorScale = d3.scaleSequential(colorDomain, interpolateColor);
  const valueLabel = isVelocity ? "Velocity (m/s)" : "Amplitude";
  const isDepth = section.unit === "m";
  const xLabel = `${section.horizontalAxis} (m)`;
  const yLabel = isDepth ? "Depth (m)" : "Time (s)";
  const x = d3.scaleLinear().domain(computeEdges(horizontalRange, section.width));
  const y = d3.scaleLinear().domain(computeEdges(verticalRange, rowCount));
  const area = { left: 0, top: TOP, right: 0, bottom: 0 };

  /**
   * A depth section is drawn to scale, within limits.
   * @param {number} width
   */
  function computePlotHeight(width) {
    if (!isDepth) return Math.min(400, Math.max(240, width / 2));
    const [xSpan, ySpan] = [x, y].map((scale) => scale.domain()[1] - scale.domain()[0]);
    return Math.max(200, Math.min(600, ((width - MIN_LEFT_MARGIN - RIGHT_MARGIN) * ySpan) / xSpan));
  }

  const figure = new Figure(getElement("sections").appendChild(createHtml("section")), {
    fileStem: name,
    getHeight: (width) => TOP + computePlotHeight(width) + X_AXIS_HEIGHT + COLOR_BAR_HEIGHT,
    draw: ({ svg, width }) => {
      area.bottom = TOP + computePlotHeight(width);
      y.range([TOP, area.bottom]);
      area.left = Math.max(MIN_LEFT_MARGIN, measureYAxis(y, { label: yLabel }));
      area.right = width - RIGHT_MARGIN;
      x.range([area.left, area.right]);
      figure.drawTitle(name.charAt(0).toUpperCase() + name.slice(1));
      appendImage(svg, image, area);
      drawYAxis(svg, y, area.left, { label: yLabel });
      drawXAxis(svg, x, area.bottom, { label: xLabel });
      const barWidth = Math.min(260, area.right - area.left);
      const position = { x: area.left, y: area.bottom + X_AXIS_HEIGHT, width: barWidth };
      drawColorBar(svg, colorScale, valueLabel, position);
    },
  });
  figure.addPointerListener((event, pointerX, pointerY) => {
    if (!containsPoint(area, pointerX, pointerY)) return hideTooltip();
    const column = d3.scaleQuantize(x.range(), d3.range(section.width))(pointerX);
    const row = d3.scaleQuantize(y.range(), d3.range(rowCount))(pointerY);
    showTooltip(event, name, [
      [xLabel, formatTime(d3.scaleLinear([0, section.width - 1], horizontalRange)(column))],
      [yLabel, formatTime(d3.scaleLinear([0, rowCount - 1], verticalRange)(row))],
      [valueLabel, formatLevel(levels[row * section.width + column], range)],
    ]);
  });
  figure.redraw();
}

showRunDescription(data, [
  "Colour scales span the 0.5th to the 99.5th percentile. " +
    "A section shows up to 1,000 cells along each axis.",
]);
for (const section of data.sections) showSection(section);
