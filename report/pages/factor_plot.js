// One metric against a factor, with a point for each recording and each group's mean.

import * as d3 from "#d3";
import { COLORS, computeRange } from "#pages/components/colors.js";
import { Figure, TITLE_HEIGHT } from "#pages/components/figure.js";
import {
  drawLegend,
  drawXAxis,
  drawYAxis,
  layOutLegend,
  measureYAxis,
  X_AXIS_HEIGHT,
} from "#pages/components/guides.js";
import { drawText, FONT_SIZE, measureText } from "#pages/components/text.js";
import { hideTooltip, showTooltip } from "#pages/components/tooltip.js";
import { formatLevel, MAX_COLOR_LEVELS } from "#pages/factor.js";

/** @typedef {import("#pages/factor.js").Factor} Factor */
/** @typedef {{ recording: number, x: number, y: number }} Point */

/**
 * @typedef {object} FactorPlotOptions
 * @property {string} title
 * @property {string} fileStem
 * @property {string[]} recordingNames
 * @property {Iterable<number>} allValues The values that the axis must span in any scene.
 * @property {(recording: number) => void} [onSelect]
 */

/**
 * @typedef {object} FactorScene
 * @property {number[]} values A value for each recording. NaN has no point.
 * @property {Factor} groupFactor
 * @property {Factor} [colorFactor] It splits each group. By default, each group has one colour.
 */

const TOP = TITLE_HEIGHT + 8;
const BOTTOM = TOP + 150;
const MIN_LEFT_MARGIN = 40;
const RIGHT_MARGIN = 18;
const MAX_LABEL_WIDTH = 80;
const MAX_GROUP_WIDTH = 56;
const HIT_DISTANCE_PIXELS = 9;

/**
 * Returns a horizontal offset for each of `heights`, so that equal heights are side by side.
 * @param {number[]} heights
 * @param {number} diameter
 * @param {number} maxWidth Crowded points overlap, rather than exceed this width.
 */
function spreadPoints(heights, diameter, maxWidth) {
  const offsets = heights.map(() => 0);
  /** @type {number[][]} */
  const rows = [];
  for (const index of d3.sort(heights.keys(), (index) => heights[index])) {
    const row = rows.at(-1);
    if (row && heights[index] - heights[row[0]] < diameter) row.push(index);
    else rows.push([index]);
  }
  const step = Math.min(diameter, maxWidth / (d3.max(rows, (row) => row.length) ?? 1));
  for (const row of rows) {
    // In the order of the recordings, so that a row shows no false slope.
    for (const [rank, index] of d3.sort(row).entries()) {
      offsets[index] = step * (rank - (row.length - 1) / 2);
    }
  }
  return offsets;
}

export class FactorPlot {
  #options;
  #y;
  #isInteger;
  #left;
  /** @type {FactorScene} */
  #scene;
  /** @type {Point[]} */
  #points = [];
  /** @type {{ name: string, x: number, width: number, values: number[] }[]} */
  #groups = [];
  /** @type {number | undefined} */
  #selectedRecording;

  /**
   * @param {Element} container
   * @param {FactorPlotOptions} options
   * @param {FactorScene} scene
   */
  constructor(container, options, scene) {
    this.#options = options;
    this.#scene = scene;
    const values = [...options.allValues].filter(Number.isFinite);
    this.#y = d3.scaleLinear(computeRange(values), [BOTTOM, TOP]).nice(4);
    this.#isInteger = values.every(Number.isInteger);
    this.#left = Math.max(MIN_LEFT_MARGIN, measureYAxis(this.#y, { isInteger: this.#isInteger }));
    this.figure = new Figure(container, {
      fileStem: options.fileStem,
      getHeight: (width) =>
        this.#layOutLevels(width).bottom + layOutLegend(this.#listLegendEntries(), width).height,
      draw: () => this.#drawPlot(),
    });
    this.figure.addPointerListener((event, x, y) => this.#showTarget(event, x, y));
    this.figure.svg.on("click", (event) => {
      const point = this.#findPoint(...d3.pointer(event));
      if (point) options.onSelect?.(point.recording);
    });
    this.figure.redraw();
  }

  /** @param {FactorScene} scene */
  show(scene) {
    this.#scene = scene;
    this.figure.redraw();
  }

  /** @param {number | undefined} recording */
  selectRecording(recording) {
    this.#selectedRecording = recording;
    const point = this.#points.find((each) => each.recording === recording);
    this.figure.svg
      .select(".selection")
      .attr("r", point ? 6.5 : 0)
      .attr("cx", point?.x ?? 0)
      .attr("cy", point?.y ?? 0);
  }

  #listLegendEntries() {
    return this.#scene.colorFactor?.listLegendEntries() ?? [];
  }

  /** @param {number} width */
  #layOutLevels(width) {
    const { levels, isContinuous } = this.#scene.groupFactor;
    const x = d3.scaleBand(levels, [this.#left, width - RIGHT_MARGIN]);
    const labelWidth = d3.max(levels, (level) => measureText(formatLevel(level))) ?? 0;
    const isRotated = !isContinuous && labelWidth + 6 > x.step();
    const extraHeight = isRotated ? Math.min(MAX_LABEL_WIDTH, labelWidth) - FONT_SIZE : 0;
    return { x, isRotated, bottom: BOTTOM + X_AXIS_HEIGHT + 4 + Math.max(0, extraHeight) };
  }

  #drawPlot() {
    const { svg, width } = this.figure;
    const { values, groupFactor, colorFactor } = this.#scene;
    const layout = this.#layOutLevels(width);
    const gridWidth = width - RIGHT_MARGIN - this.#left;
    this.figure.drawTitle(this.#options.title);
    drawYAxis(svg, this.#y, this.#left, { isInteger: this.#isInteger, gridWidth });
    const recordings = d3.range(values.length).filter((index) => Number.isFinite(values[index]));
    const radius = recordings.length > 150 ? 2 : 3.5;
    this.#groups = [];
    if (groupFactor.isContinuous) {
      this.#points = this.#layOutScatter(recordings, layout.x.range());
    } else {
      this.#drawLevelLabels(layout);
      this.#points = this.#layOutGroups(recordings, layout.x, radius);
    }
    const factor = colorFactor ?? groupFactor;
    const hasColors =
      factor === colorFactor || (!factor.isContinuous && factor.levels.length <= MAX_COLOR_LEVELS);
    svg
      .append("g")
      .attr("class", "points")
      .attr("fill-opacity", 0.8)
      .selectAll("circle")
      .data(this.#points)
      .join("circle")
      .attr("cx", ({ x }) => x.toFixed(1))
      .attr("cy", ({ y }) => y.toFixed(1))
      .attr("r", radius)
      .attr("fill", ({ recording }) =>
        hasColors ? factor.getColor(factor.values[recording]) : COLORS.blue,
      );
    this.#drawMeans();
    drawLegend(svg, this.#listLegendEntries(), { x: 0, y: layout.bottom - 2, width });
    svg
      .append("circle")
      .attr("class", "transient selection")
      .attr("fill", "none")
      .attr("stroke", COLORS.text);
    this.selectRecording(this.#selectedRecording);
  }

  /**
   * Also draws the factor's axis.
   * @param {number[]} recordings
   * @param {[number, number]} xRange
   */
  #layOutScatter(recordings, xRange) {
    const { values, groupFactor } = this.#scene;
    const positions = groupFactor.values.map((level) =>
      level === "" ? Number.NaN : Number(level),
    );
    const x = d3.scaleLinear(computeRange(positions), xRange).nice();
    drawXAxis(this.figure.svg, x, BOTTOM, { label: groupFactor.name });
    return recordings
      .filter((recording) => !Number.isNaN(positions[recording]))
      .map((recording) => ({
        recording,
        x: x(positions[recording]),
        y: this.#y(values[recording]),
      }));
  }

  /**
   * @param {number[]} recordings
   * @param {d3.ScaleBand<string>} x
   * @param {number} radius
   */
  #layOutGroups(recordings, x, radius) {
    const { values, groupFactor, colorFactor } = this.#scene;
    const splittingFactor = colorFactor === groupFactor ? undefined : colorFactor;
    const sublevels = splittingFactor?.levels ?? [""];
    const totalWidth = Math.min(0.8 * x.bandwidth(), MAX_GROUP_WIDTH * sublevels.length);
    const offset = d3.scalePoint(sublevels, [-totalWidth / 2, totalWidth / 2]).padding(0.5);
    const width = (0.85 * totalWidth) / sublevels.length;
    if (splittingFactor) {
      const separators = x
        .domain()
        .slice(1)
        .map((level) => `M${x(level)} ${TOP}V${BOTTOM}`);
      this.figure.svg.append("path").attr("d", separators.join("")).attr("stroke", COLORS.missing);
    }
    const groups = d3.flatGroup(
      recordings,
      (recording) => groupFactor.values[recording],
      (recording) => splittingFactor?.values[recording] ?? "",
    );
    return groups.flatMap(([level, sublevel, members]) => {
      const center = (x(level) ?? 0) + x.bandwidth() / 2 + (offset(sublevel) ?? 0);
      const name = (splittingFactor ? [level, sublevel] : [level]).map(formatLevel).join(", ");
      this.#groups.push({ name, x: center, width, values: members.map((index) => values[index]) });
      const heights = members.map((recording) => this.#y(values[recording]));
      const offsets = spreadPoints(heights, 2 * radius, width);
      return members.map((recording, index) => ({
        recording,
        x: center + offsets[index],
        y: heights[index],
      }));
    });
  }

  /** @param {{ x: d3.ScaleBand<string>, isRotated: boolean, bottom: number }} layout */
  #drawLevelLabels({ x, isRotated, bottom }) {
    const group = this.figure.svg.append("g").attr("class", "levels");
    const stride = isRotated ? Math.ceil((FONT_SIZE + 1) / x.step()) : 1;
    /** @type {import("#pages/components/text.js").TextStyle} */
    const style = isRotated
      ? { anchor: "end", angle: -90, maxWidth: MAX_LABEL_WIDTH }
      : { anchor: "middle" };
    for (const level of x.domain().filter((_, index) => index % stride === 0)) {
      const center = (x(level) ?? 0) + x.bandwidth() / 2;
      drawText(group, formatLevel(level), center, BOTTOM + (isRotated ? 8 : 14), style);
    }
    const [left, right] = x.range();
    drawText(group, this.#scene.groupFactor.name, (left + right) / 2, bottom - 12, {
      anchor: "middle",
      color: COLORS.muted,
      maxWidth: right - left,
    });
  }

  #drawMeans() {
    const segments = this.#groups
      .filter(({ values }) => values.length > 1)
      .map(({ x, width, values }) => `M${x - width / 2} ${this.#y(d3.mean(values) ?? 0)}h${width}`);
    this.figure.svg
      .append("path")
      .attr("class", "means")
      .attr("d", segments.join(""))
      .attr("stroke", COLORS.text)
      .attr("stroke-width", 1.5);
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #findPoint(x, y) {
    /** @param {Point} point */
    const measureDistance = (point) => Math.hypot(point.x - x, point.y - y);
    const nearest = d3.least(this.#points, measureDistance);
    return nearest && measureDistance(nearest) <= HIT_DISTANCE_PIXELS ? nearest : undefined;
  }

  /**
   * Describes the point under the pointer, or else its group.
   * @param {PointerEvent} event
   * @param {number} x
   * @param {number} y
   */
  #showTarget(event, x, y) {
    const { title, recordingNames, onSelect } = this.#options;
    const point = this.#findPoint(x, y);
    const group = this.#groups.find((each) => Math.abs(each.x - x) <= each.width / 2);
    this.figure.svg.style("cursor", point && onSelect ? "pointer" : "auto");
    if (point) {
      showTooltip(event, recordingNames[point.recording], [
        [title, this.#scene.values[point.recording]],
      ]);
    } else if (group && y >= TOP) {
      showTooltip(event, group.name, [
        ["Recordings", group.values.length],
        ["Mean", d3.mean(group.values) ?? Number.NaN],
        ["SD", d3.deviation(group.values) ?? Number.NaN],
      ]);
    } else {
      hideTooltip();
    }
  }
}
