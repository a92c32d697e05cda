// A plot of one or more series, which keeps every peak however many points share a pixel.

import * as d3 from "#d3";
import { COLORS, computeRange, listCategoryColors } from "#pages/components/colors.js";
import {
  appendClippedGroup,
  containsPoint,
  Figure,
  TITLE_HEIGHT,
} from "#pages/components/figure.js";
import { formatTime } from "#pages/components/format.js";
import {
  drawAxes,
  drawLegend,
  layOutLegend,
  measureYAxis,
  X_AXIS_HEIGHT,
} from "#pages/components/guides.js";
import { AxisOverlay, SharedAxis } from "#pages/components/shared_axis.js";
import { hideTooltip, showTooltip } from "#pages/components/tooltip.js";

/** @typedef {import("#pages/components/guides.js").Scale} Scale */
/** @typedef {[number, number]} Point */

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {ArrayLike<number>} x
 * @property {ArrayLike<number | null>} y The line breaks at NaN and null.
 * @property {string} [color]
 * @property {ArrayLike<number>} [breaks] Nonzero for a point that is not joined to the previous one.
 * @property {boolean} [isBackground] Whether it is thin and grey, and not in the legend.
 * @property {boolean} [isScatter] Whether it has only markers.
 */

/**
 * @typedef {object} LinePlotOptions
 * @property {string} title
 * @property {string} fileStem
 * @property {string} xLabel
 * @property {string} [yLabel]
 * @property {Series[]} series
 * @property {[number, number]} [yDomain] By default, the range of the visible points.
 * @property {number} [height] Without the legend.
 * @property {SharedAxis} [axis]
 * @property {(index: number) => string} [describePoint] Returns the title of a point's tooltip.
 * @property {(series: Series, index: number) => void} [onSelect] Receives a clicked point.
 */

const DEFAULT_HEIGHT = 170;
/** Plots whose tick labels fit in this margin are aligned with each other. */
export const MIN_LEFT_MARGIN = 46;
export const RIGHT_MARGIN = 22;
/** Every point gets a marker if the points are at least this far apart on average. */
const MIN_MARKER_SPACING_PIXELS = 14;
/** @type {Point} */
const GAP = [Number.NaN, Number.NaN];

/**
 * Returns the points to draw, separated by `GAP` where the line breaks. Of consecutive points in
 * one column of pixels, only the lowest and the highest are kept.
 * @param {Series} series
 * @param {Scale} x
 */
function decimateSeries(series, x) {
  const [min, max] = x.domain();
  const [left, right] = x.range();
  const pixelsPerUnit = (right - left) / (max - min);
  /** @param {number} index */
  const getSide = (index) => Number(series.x[index] > max) - Number(series.x[index] < min);
  /** @type {Point[]} */
  const points = [];
  /** @type {{ pixel: number, lowest: Point, highest: Point } | undefined} */
  let column;
  const flushColumn = () => {
    if (column) points.push(...d3.sort(new Set([column.lowest, column.highest]), ([at]) => at));
  };
  let hasGap = false;
  for (let index = 0; index < series.x.length; index++) {
    const value = series.y[index];
    const side = getSide(index);
    const isHidden =
      side !== 0 &&
      side === getSide(Math.max(index - 1, 0)) &&
      side === getSide(Math.min(index + 1, series.x.length - 1));
    if (value === null || !Number.isFinite(value) || isHidden) {
      hasGap = true;
      continue;
    }
    const position = series.x[index];
    const pixel = Math.floor((position - min) * pixelsPerUnit);
    if (column?.pixel === pixel) {
      if (value < column.lowest[1]) column.lowest = [position, value];
      if (value > column.highest[1]) column.highest = [position, value];
    } else {
      flushColumn();
      if (hasGap || series.breaks?.[index]) points.push(GAP);
      /** @type {Point} */
      const point = [position, value];
      column = { pixel, lowest: point, highest: point };
    }
    hasGap = false;
  }
  flushColumn();
  return points;
}

/** @param {Series[]} series */
function computeXExtent(series) {
  return computeRange(series.flatMap(({ x }) => d3.extent(Array.from(x)).map(Number)));
}

/** @param {ArrayLike<number | null>} values */
function hasOnlyIntegers(values) {
  return Array.prototype.every.call(values, (value) => !(Math.abs(value % 1) > 0));
}

export class LinePlot {
  #options;
  #axis;
  #overlay;
  #x = d3.scaleLinear();
  #y = d3.scaleLinear();

  /**
   * @param {Element} container
   * @param {LinePlotOptions} options
   */
  constructor(container, options) {
    this.#options = { ...options };
    this.#axis = options.axis ?? new SharedAxis(computeXExtent(options.series));
    this.figure = new Figure(container, {
      fileStem: options.fileStem,
      getHeight: (width) =>
        (options.height ?? DEFAULT_HEIGHT) + layOutLegend(this.#listLegendEntries(), width).height,
      draw: () => this.#drawPlot(),
    });
    this.#overlay = new AxisOverlay(this.figure, this.#axis, (x, y) => {
      const nearest = this.#findNearestPoint(x, y);
      if (nearest) options.onSelect?.(nearest.series, nearest.index);
    });
    this.figure.addPointerListener((event, x, y) => this.#showNearestPoint(event, x, y));
    this.figure.svg.on("pointerleave.plot", () => this.figure.svg.select(".hover").attr("r", 0));
    this.figure.redraw();
  }

  /** @param {Series[]} series */
  setSeries(series) {
    this.#options.series = series;
    if (!this.#options.axis && !this.#axis.isZoomed) {
      this.#axis.extent = computeXExtent(series);
      this.#axis.domain = this.#axis.extent;
    }
    this.figure.redraw();
  }

  #listColors() {
    const { series } = this.#options;
    const palette = listCategoryColors(series.filter((line) => !line.isBackground).length);
    return series.map((line) =>
      line.isBackground ? COLORS.axis : (line.color ?? palette.shift() ?? COLORS.blue),
    );
  }

  #listLegendEntries() {
    const { series } = this.#options;
    if (series.length < 2) return [];
    const colors = this.#listColors();
    return series.flatMap(({ name, isBackground }, index) =>
      isBackground ? [] : [{ name, color: colors[index] }],
    );
  }

  #drawPlot() {
    const { svg, width } = this.figure;
    const { title, xLabel, yLabel, series, yDomain, height = DEFAULT_HEIGHT } = this.#options;
    const top = TITLE_HEIGHT + 6;
    const bottom = height - X_AXIS_HEIGHT;
    const right = width - RIGHT_MARGIN;
    const x = d3.scaleLinear(this.#axis.domain, [MIN_LEFT_MARGIN, right]);
    const lines = series.map((line) => decimateSeries(line, x));
    const [min, max] = x.domain();
    const values = lines.flat().flatMap(([at, value]) => (at >= min && at <= max ? [value] : []));
    const y = d3.scaleLinear(yDomain ?? computeRange(values), [bottom, top]);
    if (!yDomain) y.nice((bottom - top) / 36);
    const hasIntegerY = hasOnlyIntegers(values);
    const hasIntegerX = series.every((line) => hasOnlyIntegers(line.x));
    const left = Math.max(
      MIN_LEFT_MARGIN,
      measureYAxis(y, { label: yLabel, isInteger: hasIntegerY }),
    );
    this.#x = x.range([left, right]);
    this.#y = y;

    this.figure.drawTitle(title);
    drawAxes(svg, x, y, { xLabel, yLabel, hasIntegerX, hasIntegerY });
    const area = { left: left - 3, top: top - 3, right: right + 3, bottom: bottom + 3 };
    const group = appendClippedGroup(svg, area)
      .attr("fill", "none")
      .attr("stroke-linecap", "round")
      .attr("stroke-linejoin", "round");
    for (const [index, color] of this.#listColors().entries()) {
      this.#drawLine(group.append("g").attr("stroke", color), series[index], lines[index]);
    }
    drawLegend(svg, this.#listLegendEntries(), { x: 0, y: height, width });
    svg
      .append("circle")
      .attr("class", "transient hover")
      .attr("fill", "none")
      .attr("stroke", COLORS.text);
    this.#overlay.attachToPlot(x, top, bottom);
  }

  /**
   * @param {import("#pages/components/figure.js").SvgSelection} group
   * @param {Series} series
   * @param {Point[]} points
   */
  #drawLine(group, { isBackground, isScatter }, points) {
    const formatPath = d3
      .line()
      .x(([at]) => this.#x(at))
      .y(([, value]) => this.#y(value))
      .defined((point) => point !== GAP)
      .digits(1);
    const line = group.append("path").attr("class", "line");
    if (!isScatter) line.attr("d", formatPath(points));
    if (isBackground) {
      line.attr("stroke-width", 0.7).attr("stroke-opacity", 0.45);
      return;
    }
    line.attr("stroke-width", points.length > this.figure.width / 2 ? 1 : 1.6);
    const marksAll = isScatter || points.length * MIN_MARKER_SPACING_PIXELS <= this.figure.width;
    /** @param {number} index */
    const isIsolated = (index) =>
      (points[index - 1] ?? GAP) === GAP && (points[index + 1] ?? GAP) === GAP;
    const markers = points.filter(
      (point, index) => point !== GAP && (marksAll || isIsolated(index)),
    );
    // A line of length zero with round caps is a dot.
    group
      .append("path")
      .attr("class", "markers")
      .attr("stroke-width", markers.length > this.figure.width / 2 ? 2.5 : 4.5)
      .attr("d", formatPath(markers.flatMap((point) => [point, point, GAP])));
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #findNearestPoint(x, y) {
    const [left, right] = this.#x.range();
    const [bottom, top] = this.#y.range();
    if (
      !containsPoint({ left: left - 4, top: top - 4, right: right + 4, bottom: bottom + 4 }, x, y)
    ) {
      return undefined;
    }
    const [min, max] = this.#x.domain();
    // With one series, the horizontal distance matters most.
    const verticalWeight = this.#options.series.length === 1 ? 0.1 : 1;
    let nearest;
    for (const series of this.#options.series) {
      for (let index = 0; index < series.x.length; index++) {
        const value = series.y[index] ?? Number.NaN;
        if (!Number.isFinite(value) || series.x[index] < min || series.x[index] > max) continue;
        const dx = this.#x(series.x[index]) - x;
        const distance = dx ** 2 + (verticalWeight * (this.#y(value) - y)) ** 2;
        if (!nearest || distance < nearest.distance) nearest = { series, index, value, distance };
      }
    }
    return nearest;
  }

  /**
   * @param {PointerEvent} event
   * @param {number} x
   * @param {number} y
   */
  #showNearestPoint(event, x, y) {
    const nearest = this.#findNearestPoint(x, y);
    const marker = this.figure.svg.select(".hover").attr("r", nearest ? 4 : 0);
    if (!nearest) return hideTooltip();
    const { series, index, value } = nearest;
    const { describePoint, xLabel } = this.#options;
    marker.attr("cx", this.#x(series.x[index])).attr("cy", this.#y(value));
    const title = describePoint?.(index) ?? `${xLabel}: ${formatTime(series.x[index])}`;
    showTooltip(event, title, [[series.name, value]]);
  }
}
