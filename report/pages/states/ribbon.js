// A row for each recording, coloured by the state at each time.

import * as d3 from "#d3";
import { computeRange } from "#pages/components/colors.js";
import { decodeBytes, decodeFloat64 } from "#pages/components/decode.js";
import { containsPoint, Figure, TITLE_HEIGHT } from "#pages/components/figure.js";
import { formatTime } from "#pages/components/format.js";
import { drawLegend, drawXAxis, layOutLegend, X_AXIS_HEIGHT } from "#pages/components/guides.js";
import { AxisOverlay, SharedAxis } from "#pages/components/shared_axis.js";
import { drawText, FONT_SIZE, measureText } from "#pages/components/text.js";
import { hideTooltip, showTooltip } from "#pages/components/tooltip.js";

/** @typedef {{ spans: Float64Array, states: Uint8Array }} Ribbon */

/**
 * @typedef {object} RibbonOptions
 * @property {string[]} recordings
 * @property {{ spans: string, states: string }[]} ribbons
 * @property {boolean} hasTimes If not, the axis counts windows.
 */

const RIGHT_MARGIN = 22;
/** Rows shrink to fit in this height, but not below 1 pixel. */
const MAX_ROWS_HEIGHT = 420;
const MAX_ROW_HEIGHT = 40;
const NO_STATE = -1;

/**
 * Returns the state that covers most of each column of pixels, as runs of equal columns.
 * @param {Ribbon} ribbon
 * @param {d3.ScaleLinear<number, number>} x
 * @param {number} stateCount
 */
function rasterizeRibbon({ spans, states }, x, stateCount) {
  const [left, right] = x.range();
  const columnCount = right - left;
  const coverage = new Float32Array(columnCount * stateCount);
  for (let segment = 0; segment < states.length; segment++) {
    const start = Math.max(0, x(spans[2 * segment]) - left);
    const end = Math.min(columnCount, x(spans[2 * segment + 1]) - left);
    for (let column = Math.floor(start); column < end; column++) {
      const overlap = Math.min(end, column + 1) - Math.max(start, column);
      coverage[column * stateCount + states[segment]] += overlap;
    }
  }
  /** @type {{ state: number, start: number, width: number }[]} */
  const runs = [];
  for (let column = 0; column < columnCount; column++) {
    let state = NO_STATE;
    let maxCoverage = 0;
    for (let candidate = 0; candidate < stateCount; candidate++) {
      if (coverage[column * stateCount + candidate] > maxCoverage) {
        maxCoverage = coverage[column * stateCount + candidate];
        state = candidate;
      }
    }
    const last = runs.at(-1);
    if (last?.state === state) last.width += 1;
    else runs.push({ state, start: left + column, width: 1 });
  }
  return runs.filter(({ state }) => state !== NO_STATE);
}

/**
 * @param {Element} container
 * @param {RibbonOptions} options
 * @param {{ name: string, color: string }[]} legend An entry for each state.
 */
export function showRibbons(container, { recordings, ribbons: encodedRibbons, hasTimes }, legend) {
  const ribbons = encodedRibbons.map(({ spans, states }) => ({
    spans: decodeFloat64(spans),
    states: decodeBytes(states),
  }));
  const axis = new SharedAxis(computeRange(ribbons.flatMap(({ spans }) => Array.from(spans))));
  const rowHeight = Math.max(
    1,
    Math.min(MAX_ROW_HEIGHT, Math.floor(MAX_ROWS_HEIGHT / ribbons.length)),
  );
  const barHeight = rowHeight - Math.floor(rowHeight / 6);
  const area = {
    left: 0,
    top: TITLE_HEIGHT,
    right: 0,
    bottom: TITLE_HEIGHT + rowHeight * ribbons.length,
  };
  const labelWidth = d3.max(recordings, (name) => measureText(name)) ?? 0;
  const xLabel = hasTimes ? "Time (s)" : "Window";
  const x = d3.scaleLinear();

  /** @param {Figure} figure */
  function drawRibbons({ svg, width }) {
    area.left = Math.ceil(Math.min(labelWidth, width / 4)) + 8;
    area.right = width - RIGHT_MARGIN;
    x.domain(axis.domain).range([area.left, area.right]);
    const paths = legend.map(() => "");
    const labelStride = Math.ceil((FONT_SIZE + 1) / rowHeight);
    for (const [row, ribbon] of ribbons.entries()) {
      const top = area.top + row * rowHeight;
      for (const run of rasterizeRibbon(ribbon, x, legend.length)) {
        paths[run.state] += `M${run.start} ${top}h${run.width}v${barHeight}h${-run.width}z`;
      }
      if (row % labelStride === 0) {
        drawText(svg, recordings[row], area.left - 6, top + barHeight / 2, {
          anchor: "end",
          maxWidth: area.left - 8,
        });
      }
    }
    for (const [state, path] of paths.entries()) {
      svg.append("path").attr("class", "state").attr("d", path).attr("fill", legend[state].color);
    }
    drawXAxis(svg, x, area.bottom, { label: xLabel, isInteger: !hasTimes });
    drawLegend(svg, legend, { x: 0, y: area.bottom + X_AXIS_HEIGHT, width });
    overlay.attachToPlot(x, area.top, area.bottom);
  }

  const figure = new Figure(container, {
    fileStem: "states",
    getHeight: (width) => area.bottom + X_AXIS_HEIGHT + layOutLegend(legend, width).height,
    draw: drawRibbons,
  });
  const overlay = new AxisOverlay(figure, axis);
  figure.addPointerListener((event, pointerX, pointerY) => {
    const row = Math.floor((pointerY - area.top) / rowHeight);
    if (!containsPoint(area, pointerX, pointerY) || row >= ribbons.length) return hideTooltip();
    const { spans, states } = ribbons[row];
    const time = x.invert(pointerX);
    const segment = states.findIndex(
      (_, index) => spans[2 * index] <= time && time < spans[2 * index + 1],
    );
    if (segment < 0) return hideTooltip();
    const [start, end] = spans.subarray(2 * segment);
    showTooltip(event, recordings[row], [
      ["State", states[segment]],
      [xLabel, `${formatTime(start)} to ${formatTime(hasTimes ? end : end - 1)}`],
    ]);
  });
  figure.redraw();
}
