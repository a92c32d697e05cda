// Zooms and pans a figure in two dimensions.

import * as d3 from "#d3";
import { createIconButton } from "#pages/components/dom.js";

/** @typedef {import("#pages/components/figure.js").Area} Area */

/** The width of a figure's toolbar with the zoom buttons, in pixels. */
export const ZOOM_TOOLBAR_WIDTH = 156;

/**
 * Creates the buttons to zoom in, to zoom out and to reset the zoom.
 * @param {(factor: number) => void} zoomBy
 * @param {() => void} resetZoom
 */
export function createZoomButtons(zoomBy, resetZoom) {
  return [
    createIconButton("+", "Zoom in", () => zoomBy(2)),
    createIconButton("−", "Zoom out", () => zoomBy(0.5)),
    createIconButton("↺", "Show all", resetZoom),
  ];
}

/**
 * Zooms by buttons, a double click, a pinch or the wheel with Ctrl. A drag pans. The wheel alone
 * scrolls the page, as does one finger until the figure is zoomed.
 */
export class PlaneZoom {
  transform = d3.zoomIdentity;
  #behavior = d3.zoom().duration(0);
  #svg;
  #areaKey = "";

  /**
   * @param {import("#pages/components/figure.js").Figure} figure
   * @param {number} maxFactor
   */
  constructor(figure, maxFactor) {
    this.#svg = figure.svg;
    this.#behavior
      .scaleExtent([1, maxFactor])
      .clickDistance(3)
      .wheelDelta((event) => -Math.sign(event.deltaY) * Math.min(0.5, Math.abs(event.deltaY) / 50))
      .filter((event) => {
        if (event.type === "wheel") return event.ctrlKey || event.metaKey;
        if (event.type === "touchstart") return event.touches.length > 1 || this.transform.k > 1;
        return !event.button;
      })
      .on("zoom", ({ transform }) => {
        if (String(transform) === String(this.transform)) return;
        this.transform = transform;
        figure.redraw();
      });
    figure.svg.call(this.#behavior);
    const zoomBy = (/** @type {number} */ factor) => this.#behavior.scaleBy(figure.svg, factor);
    figure.toolbar.prepend(...createZoomButtons(zoomBy, () => this.#resetZoom()));
  }

  /**
   * Sets the area that is zoomed. If it has changed, the zoom is reset.
   * @param {Area} area
   */
  setArea({ left, top, right, bottom }) {
    /** @type {[[number, number], [number, number]]} */
    const extent = [
      [left, top],
      [right, bottom],
    ];
    if (String(extent) === this.#areaKey) return;
    this.#areaKey = String(extent);
    this.#behavior.extent(extent).translateExtent(extent);
    // With this set first, the reset does not start another redraw.
    this.transform = d3.zoomIdentity;
    this.#resetZoom();
  }

  #resetZoom() {
    this.#behavior.transform(this.#svg, d3.zoomIdentity);
  }
}
