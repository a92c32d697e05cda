// A figure that fills its container's width, and can be saved as SVG.

import * as d3 from "#d3";
import { appendDiv, createButton, createHtml } from "#pages/components/dom.js";
import { drawText, FONT_FAMILY, FONT_SIZE } from "#pages/components/text.js";
import { hideTooltip } from "#pages/components/tooltip.js";

// d3's selections are invariant in their element type, so no narrower type accepts every element.
/** @typedef {d3.Selection<any, unknown, null, undefined>} SvgSelection */
/** @typedef {{ left: number, top: number, right: number, bottom: number }} Area */

/**
 * @typedef {object} FigureOptions
 * @property {string} fileStem The name of a saved file, without `.svg`.
 * @property {(width: number) => number} getHeight
 * @property {(figure: Figure) => void} draw Fills the figure's emptied `svg`.
 * @property {(group: SvgSelection) => void} [exportCanvas] Draws what the canvas shows into the
 *   saved file.
 */

/** The height of the row that holds the title and the toolbar, in pixels. */
export const TITLE_HEIGHT = 26;

/**
 * An SVG element in CSS pixels, above an optional canvas for marks that are too many for SVG.
 * Elements of the class `transient` are not saved.
 */
export class Figure {
  width = 0;
  height = 0;
  /** @type {HTMLCanvasElement | undefined} */
  #canvas;
  #options;

  /**
   * @param {Element} container It must be in the document.
   * @param {FigureOptions} options
   */
  constructor(container, options) {
    this.#options = options;
    this.element = appendDiv(container, "figure");
    this.element.dataset.figure = options.fileStem;
    /** @type {SvgSelection} */
    this.svg = d3
      .select(this.element)
      .append("svg")
      .attr("role", "img")
      .attr("aria-label", options.fileStem)
      .attr("font-family", FONT_FAMILY)
      .attr("font-size", FONT_SIZE)
      .on("pointerleave.tooltip", (event) => event.pointerType === "touch" || hideTooltip());
    this.toolbar = appendDiv(this.element, "toolbar");
    const attributes = { "data-saves": options.fileStem };
    this.toolbar.append(createButton("Save SVG", () => this.#saveSvg(), attributes));
    // Drawing changes the height, which a resize observer's own callback must not do.
    const redrawIfResized = () => {
      if (this.element.clientWidth !== this.width) this.redraw();
    };
    new ResizeObserver(() => requestAnimationFrame(redrawIfResized)).observe(this.element);
  }

  /** Does nothing while the figure is hidden. */
  redraw() {
    const width = this.element.clientWidth;
    if (width === 0) return;
    this.width = width;
    this.height = Math.round(this.#options.getHeight(width));
    this.svg
      .attr("width", width)
      .attr("height", this.height)
      .attr("viewBox", `0 0 ${width} ${this.height}`);
    this.svg.selectChildren().remove();
    this.#options.draw(this);
  }

  /**
   * Draws `title` beside the toolbar.
   * @param {string} title
   * @param {SvgSelection} parent
   * @param {number} toolbarWidth
   */
  drawTitle(title, parent = this.svg, toolbarWidth = 70) {
    const style = { size: 12.5, isBold: true, maxWidth: this.width - toolbarWidth };
    return drawText(parent, title, 0, 11, style).attr("class", "title");
  }

  /**
   * Calls `listener` with the position of each pointer movement or tap, in the figure's pixels.
   * @param {(event: PointerEvent, x: number, y: number) => void} listener
   */
  addPointerListener(listener) {
    this.svg.on("pointermove.figure pointerdown.figure", (event) => {
      listener(event, ...d3.pointer(event, this.svg.node()));
    });
  }

  /** Clears the canvas, and returns its context, whose unit is the figure's pixel. */
  resetCanvas() {
    this.#canvas ??= this.element.insertBefore(createHtml("canvas"), this.svg.node());
    const canvas = this.#canvas;
    const width = Math.round(this.width * devicePixelRatio);
    const height = Math.round(this.height * devicePixelRatio);
    if (canvas.width !== width || canvas.height !== height) {
      Object.assign(canvas, { width, height });
      Object.assign(canvas.style, { width: `${this.width}px`, height: `${this.height}px` });
    }
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
  }

  #saveSvg() {
    const copy = d3.select(this.svg.node().cloneNode(true));
    copy.attr("style", null).selectAll(".transient").remove();
    this.#options.exportCanvas?.(copy.insert("g", ":first-child"));
    const markup = new XMLSerializer().serializeToString(copy.node());
    // XML cannot hold most control characters, which a label may have.
    const validMarkup = markup.replace(/[^\P{Cc}\t\n\r]/gu, "\uFFFD");
    const href = URL.createObjectURL(new Blob([validMarkup], { type: "image/svg+xml" }));
    createHtml("a", { href, download: `${this.#options.fileStem}.svg` }).click();
  }
}

/**
 * Appends an element that hides whatever is outside `area`. It keeps its parent's coordinates.
 * @param {SvgSelection} parent
 * @param {Area} area
 * @returns {SvgSelection}
 */
export function appendClippedGroup(parent, { left, top, right, bottom }) {
  const width = Math.max(1, right - left);
  const height = Math.max(1, bottom - top);
  return parent
    .append("svg")
    .attr("x", left)
    .attr("y", top)
    .attr("width", width)
    .attr("height", height)
    .attr("viewBox", `${left} ${top} ${width} ${height}`);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Area} area
 */
export function clipCanvas(context, { left, top, right, bottom }) {
  context.beginPath();
  context.rect(left, top, right - left, bottom - top);
  context.clip();
}

/**
 * Appends `canvas` as an image that fills `area`.
 * @param {SvgSelection} parent
 * @param {HTMLCanvasElement} canvas
 * @param {Area} area
 */
export function appendImage(parent, canvas, { left, top, right, bottom }) {
  // Illustrator reads only `xlink:href`.
  parent
    .append("image")
    .attr("x", left)
    .attr("y", top)
    .attr("width", right - left)
    .attr("height", bottom - top)
    .attr("preserveAspectRatio", "none")
    .attr("xlink:href", canvas.toDataURL());
}

/**
 * @param {Area} area
 * @param {number} x
 * @param {number} y
 */
export function containsPoint({ left, top, right, bottom }, x, y) {
  return x >= left && x <= right && y >= top && y <= bottom;
}
