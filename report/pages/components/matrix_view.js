// A matrix with a value for each pair of channels.

import * as d3 from "#d3";
import { COLORS } from "#pages/components/colors.js";
import { createHtml } from "#pages/components/dom.js";
import {
  appendClippedGroup,
  appendImage,
  clipCanvas,
  containsPoint,
  Figure,
  TITLE_HEIGHT,
} from "#pages/components/figure.js";
import { shortenLabels } from "#pages/components/format.js";
import { COLOR_BAR_HEIGHT, drawColorBar } from "#pages/components/guides.js";
import { drawText, measureWidest } from "#pages/components/text.js";
import { hideTooltip, showTooltip } from "#pages/components/tooltip.js";
import { PlaneZoom, ZOOM_TOOLBAR_WIDTH } from "#pages/components/zoom.js";

/** @typedef {import("#pages/components/colors.js").ColorScale} ColorScale */

/**
 * @typedef {object} MatrixOptions
 * @property {string} fileStem
 * @property {string[]} labels
 * @property {string} quantity The name of the values.
 * @property {ColorScale} colorScale
 * @property {string} [title]
 * @property {boolean} [isAntisymmetric] Whether the lower triangle is the negated upper one.
 * @property {(row: number, column: number) => void} [onSelect] Receives a clicked cell's channels.
 */

/**
 * @typedef {object} MatrixUpdate
 * @property {ArrayLike<number>} [diagonal] Given if each row is a block of consecutive channels.
 * @property {string} [title]
 * @property {string} [quantity]
 * @property {ColorScale} [colorScale]
 */

const MAX_WIDTH = 620;
const LABEL_SIZE = 10;
const MAX_LABEL_WIDTH = 80;
const COLOR_LEVEL_COUNT = 256;
/** A saved matrix has at least this many pixels a side, so that no viewer blurs its cells. */
const MIN_SAVED_PIXELS = 1500;

/**
 * Returns the index of the pair of `row` and a greater `column` in an upper triangle.
 * @param {number} size
 * @param {number} row
 * @param {number} column
 */
export function computePairIndex(size, row, column) {
  return (row * (2 * size - row - 1)) / 2 + column - row - 1;
}

/**
 * Returns the colour as the word that holds a pixel of `ImageData`.
 * @param {string} color
 */
function packColor(color) {
  const { r, g, b } = d3.rgb(color);
  return new Uint32Array(Uint8ClampedArray.of(r, g, b, 255).buffer)[0];
}

export class MatrixView {
  #options;
  #shortLabels;
  #labelWidth;
  #zoom;
  /** @type {ArrayLike<number>} */
  #triangle = [];
  /** @type {ArrayLike<number> | undefined} */
  #diagonal;
  #size = 0;
  #image = createHtml("canvas");
  #palette = new Uint32Array();
  #area = { left: 0, top: 0, right: 0, bottom: 0 };
  #x = d3.scaleLinear();
  #y = d3.scaleLinear();
  /** @type {number | undefined} */
  #selectedChannel;

  /**
   * @param {Element} container
   * @param {MatrixOptions} options
   */
  constructor(container, options) {
    this.#options = { ...options };
    this.#shortLabels = shortenLabels(options.labels);
    this.#labelWidth = Math.min(MAX_LABEL_WIDTH, measureWidest(this.#shortLabels, LABEL_SIZE));
    this.figure = new Figure(container, {
      fileStem: options.fileStem,
      getHeight: (width) => TITLE_HEIGHT + Math.min(width, MAX_WIDTH) + COLOR_BAR_HEIGHT,
      draw: () => this.#drawFigure(),
      exportCanvas: (group) => this.#exportImage(group),
    });
    this.#zoom = new PlaneZoom(this.figure, 64);
    this.figure.addPointerListener((event, x, y) => this.#showCell(event, x, y));
    this.figure.svg.on("click", (event) => {
      const cell = this.#findCell(...d3.pointer(event));
      if (cell) options.onSelect?.(this.#getChannel(cell.row), this.#getChannel(cell.column));
    });
  }

  /**
   * @param {ArrayLike<number>} triangle The upper triangle in row-major order, without the diagonal.
   * @param {MatrixUpdate} update
   */
  show(triangle, { diagonal, ...changedOptions } = {}) {
    const previous = this.#options;
    this.#options = { ...previous, ...changedOptions };
    const { colorScale, quantity, labels } = this.#options;
    const size = diagonal?.length ?? labels.length;
    const hasSameGuides =
      size === this.#size && colorScale === previous.colorScale && quantity === previous.quantity;
    this.#triangle = triangle;
    this.#diagonal = diagonal;
    this.#size = size;
    if (!hasSameGuides) {
      const colors = d3.quantize(colorScale.interpolator(), COLOR_LEVEL_COUNT);
      this.#palette = Uint32Array.from(colors, packColor);
      Object.assign(this.#image, { width: size, height: size });
    }
    this.#renderImage();
    if (hasSameGuides) this.#drawValues();
    else this.figure.redraw();
  }

  /**
   * Outlines the row and the column of `channel`.
   * @param {number | undefined} channel
   */
  selectChannel(channel) {
    this.#selectedChannel = channel;
    this.figure.redraw();
  }

  /**
   * Returns the first channel of a row.
   * @param {number} row
   */
  #getChannel(row) {
    return Math.ceil((row * this.#options.labels.length) / this.#size);
  }

  #renderImage() {
    const size = this.#size;
    const triangle = this.#triangle;
    const palette = this.#palette;
    const [min, max] = this.#options.colorScale.domain();
    const maxLevel = COLOR_LEVEL_COUNT - 1;
    const levelsPerUnit = maxLevel / (max - min);
    const missingPixel = packColor(COLORS.missing);
    /** @param {number} value */
    const getPixel = (value) =>
      Number.isNaN(value)
        ? missingPixel
        : palette[Math.max(0, Math.min(maxLevel, Math.round((value - min) * levelsPerUnit)))];
    const image = new ImageData(size, size);
    const pixels = new Uint32Array(image.data.buffer);
    const { isAntisymmetric } = this.#options;
    let pairIndex = 0;
    for (let row = 0; row < size; row++) {
      pixels[row * size + row] = getPixel(this.#getValue(row, row));
      for (let column = row + 1; column < size; column++) {
        const value = triangle[pairIndex++];
        const pixel = getPixel(value);
        pixels[row * size + column] = pixel;
        pixels[column * size + row] = isAntisymmetric ? getPixel(-value) : pixel;
      }
    }
    this.#image.getContext("2d")?.putImageData(image, 0, 0);
  }

  /**
   * @param {number} row
   * @param {number} column
   * @returns {number}
   */
  #getValue(row, column) {
    if (row === column) return this.#diagonal?.[row] ?? Number.NaN;
    if (row < column) return this.#triangle[computePairIndex(this.#size, row, column)];
    return (this.#options.isAntisymmetric ? -1 : 1) * this.#getValue(column, row);
  }

  #drawFigure() {
    if (this.#size === 0) return;
    const { svg, width, height } = this.figure;
    const labelWidth = Math.min(this.#labelWidth, width / 5);
    const left = Math.max(18, Math.round(labelWidth) + 6);
    const side = Math.min(width, MAX_WIDTH) - left - 2;
    const area = { left, top: TITLE_HEIGHT, right: left + side, bottom: TITLE_HEIGHT + side };
    this.#area = area;
    this.#zoom.setArea(area);
    const { transform } = this.#zoom;
    this.#x = d3.scaleLinear([0, this.#size], [left, area.right].map(transform.applyX, transform));
    this.#y = d3.scaleLinear(
      [0, this.#size],
      [area.top, area.bottom].map(transform.applyY, transform),
    );

    const step = Math.ceil((LABEL_SIZE + 1) / (this.#x(1) - this.#x(0)));
    /** @type {import("#pages/components/text.js").TextStyle} */
    const style = { size: LABEL_SIZE, anchor: "end", maxWidth: labelWidth };
    const isUpright = labelWidth + 4 < this.#x(step) - this.#x(0);
    const group = svg.append("g").attr("class", "labels");
    for (const row of d3.range(0, this.#size, step)) {
      const label = this.#shortLabels[this.#getChannel(row)];
      const x = this.#x(row + 0.5);
      const y = this.#y(row + 0.5);
      if (containsPoint(area, left, y)) drawText(group, label, left - 4, y, style);
      if (containsPoint(area, x, area.top)) {
        if (isUpright) drawText(group, label, x, area.bottom + 9, { ...style, anchor: "middle" });
        else drawText(group, label, x, area.bottom + 4, { ...style, angle: -90 });
      }
    }
    this.#drawSelection();
    const { colorScale, quantity } = this.#options;
    const position = { x: left + 8, y: height - COLOR_BAR_HEIGHT, width: Math.min(260, side - 24) };
    drawColorBar(svg, colorScale, quantity, position);
    this.#drawValues();
  }

  #drawSelection() {
    if (this.#selectedChannel === undefined) return;
    const row = Math.floor((this.#selectedChannel * this.#size) / this.#options.labels.length);
    const { left, top, right, bottom } = this.#area;
    const rowPath = `M${left} ${this.#y(row)}H${right}V${this.#y(row + 1)}H${left}Z`;
    const columnPath = `M${this.#x(row)} ${top}V${bottom}H${this.#x(row + 1)}V${top}Z`;
    appendClippedGroup(this.figure.svg, this.#area)
      .attr("class", "transient")
      .append("path")
      .attr("d", rowPath + columnPath)
      .attr("fill", "none")
      .attr("stroke", COLORS.orange);
  }

  #drawValues() {
    this.figure.svg.select(".title").remove();
    this.figure.drawTitle(this.#options.title ?? "", this.figure.svg, ZOOM_TOOLBAR_WIDTH);
    const context = this.figure.resetCanvas();
    clipCanvas(context, this.#area);
    const side = this.#x(this.#size) - this.#x(0);
    // Without smoothing, a matrix with more rows than pixels would lose some.
    context.imageSmoothingEnabled = side * devicePixelRatio < this.#size;
    context.drawImage(this.#image, this.#x(0), this.#y(0), side, side);
  }

  /** @param {import("#pages/components/figure.js").SvgSelection} group */
  #exportImage(group) {
    const side = this.#size * Math.ceil(MIN_SAVED_PIXELS / this.#size);
    const canvas = createHtml("canvas", { width: side, height: side });
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.imageSmoothingEnabled = false;
    context.drawImage(this.#image, 0, 0, side, side);
    const [left, right] = this.#x.range();
    const [top, bottom] = this.#y.range();
    appendImage(appendClippedGroup(group, this.#area), canvas, { left, top, right, bottom });
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #findCell(x, y) {
    if (!containsPoint(this.#area, x, y)) return undefined;
    const toIndex = (/** @type {number} */ position) =>
      Math.max(0, Math.min(this.#size - 1, Math.floor(position)));
    return { row: toIndex(this.#y.invert(y)), column: toIndex(this.#x.invert(x)) };
  }

  /**
   * @param {PointerEvent} event
   * @param {number} x
   * @param {number} y
   */
  #showCell(event, x, y) {
    const cell = this.#findCell(x, y);
    if (!cell) return hideTooltip();
    const { labels, quantity } = this.#options;
    const names = [cell.row, cell.column].map((row) => {
      const label = labels[this.#getChannel(row)];
      return this.#diagonal ? `the block from ${label}` : label;
    });
    showTooltip(event, names.join(" – "), [[quantity, this.#getValue(cell.row, cell.column)]]);
  }
}
