// A horizontal axis whose zoom and cursor are the same in several figures.

import * as d3 from "#d3";
import { appendDiv, createIconButton } from "#pages/components/dom.js";

/** @typedef {[number, number]} Interval */

/** The smallest visible interval, as a fraction of the extent. */
const MIN_VISIBLE_FRACTION = 1e-7;
/** A shorter drag is a click. */
const MIN_DRAG_PIXELS = 4;

/** Dispatches the event `zoom` when `domain` changes, and `cursor` when `cursor` does. */
export class SharedAxis extends EventTarget {
  /** @type {Interval | undefined} The highlighted interval. */
  cursor;

  /** @param {Interval} extent */
  constructor(extent) {
    super();
    this.extent = extent;
    /** @type {Interval} The visible interval. */
    this.domain = extent;
  }

  get isZoomed() {
    return this.domain !== this.extent;
  }

  /** @param {Interval} interval It is shifted into the extent. */
  zoomTo([start, end]) {
    const [min, max] = this.extent;
    const length = Math.max(end - start, MIN_VISIBLE_FRACTION * (max - min));
    const shiftedStart = Math.max(min, Math.min(start, max - length));
    const isWhole = length >= (1 - MIN_VISIBLE_FRACTION) * (max - min);
    this.domain = isWhole ? this.extent : [shiftedStart, shiftedStart + length];
    this.dispatchEvent(new Event("zoom"));
  }

  /**
   * Magnifies by `factor`, and centres the cursor if there is one.
   * @param {number} factor
   */
  zoomBy(factor) {
    const center = d3.mean(this.cursor ?? this.domain) ?? 0;
    const radius = (this.domain[1] - this.domain[0]) / factor / 2;
    this.zoomTo([center - radius, center + radius]);
  }

  /**
   * Moves the cursor, and pans if it would not be visible.
   * @param {Interval} cursor
   */
  moveCursor(cursor) {
    this.cursor = cursor;
    if (cursor[1] < this.domain[0] || cursor[0] > this.domain[1]) this.zoomBy(1);
    this.dispatchEvent(new Event("cursor"));
  }
}

/** Connects one figure to a shared axis: a drag zooms, and the cursor is drawn above the figure. */
export class AxisOverlay {
  #figure;
  #axis;
  #onClick;
  #cursor;
  #x = d3.scaleLinear();

  /**
   * @param {import("#pages/components/figure.js").Figure} figure
   * @param {SharedAxis} axis
   * @param {(x: number, y: number) => void} [onClick] Receives the figure's pixel coordinates.
   */
  constructor(figure, axis, onClick) {
    this.#figure = figure;
    this.#axis = axis;
    this.#onClick = onClick;
    // An HTML element moves without repainting the plot, and is never in a saved file.
    this.#cursor = appendDiv(figure.element, "cursor");
    const resetButton = createIconButton("↺", "Show all", () => axis.zoomTo(axis.extent));
    resetButton.hidden = !axis.isZoomed;
    figure.toolbar.prepend(resetButton);
    axis.addEventListener("cursor", () => this.#positionCursor());
    axis.addEventListener("zoom", () => {
      resetButton.hidden = !axis.isZoomed;
      figure.redraw();
    });
    figure.svg.on("pointerup.overlay", (event) => {
      if (event.pointerType === "touch") onClick?.(...d3.pointer(event, figure.svg.node()));
    });
  }

  /**
   * Must be called last whenever the figure is drawn.
   * @param {d3.ScaleLinear<number, number>} x
   * @param {number} top
   * @param {number} bottom
   */
  attachToPlot(x, top, bottom) {
    this.#x = x;
    const [left, right] = x.range();
    const brush = d3
      .brushX()
      .touchable(false)
      .extent([
        [left, top],
        [right, bottom],
      ]);
    const group = this.#figure.svg.append("g").attr("class", "transient").call(brush);
    brush.on("end", ({ selection, sourceEvent }) => {
      if (!sourceEvent) return;
      if (selection && selection[1] - selection[0] >= MIN_DRAG_PIXELS) {
        this.#axis.zoomTo(selection.map(x.invert));
      } else {
        group.call(brush.clear);
        this.#onClick?.(...d3.pointer(sourceEvent, this.#figure.svg.node()));
      }
    });
    Object.assign(this.#cursor.style, { top: `${top}px`, height: `${bottom - top}px` });
    this.#positionCursor();
  }

  #positionCursor() {
    const { cursor, domain } = this.#axis;
    this.#cursor.hidden = !cursor || cursor[1] < domain[0] || cursor[0] > domain[1];
    if (!cursor) return;
    const start = this.#x(Math.max(cursor[0], domain[0]));
    const end = this.#x(Math.min(cursor[1], domain[1]));
    const width = Math.max(2, Math.round(end - start));
    this.#cursor.style.translate = `${(start + end - width) / 2}px`;
    this.#cursor.style.width = `${width}px`;
  }
}
