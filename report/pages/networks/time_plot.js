// Plots of a value of each window, which follow and change the selected window.

import * as d3 from "#d3";
import { createHtml } from "#pages/components/dom.js";
import { formatNumber } from "#pages/components/format.js";
import { LinePlot } from "#pages/components/line_plot.js";
import { createZoomButtons } from "#pages/components/zoom.js";

/** @typedef {import("#pages/networks/run_view.js").RunView} RunView */

/**
 * Creates the controls that zoom all plots over time.
 * @param {import("#pages/components/shared_axis.js").SharedAxis} axis
 */
export function createTimeZoom(axis) {
  const buttons = createZoomButtons(
    (factor) => axis.zoomBy(factor),
    () => axis.zoomTo(axis.extent),
  );
  return createHtml("span", { class: "muted time-zoom" }, "Drag across a plot to zoom", ...buttons);
}

/**
 * Plots the timeline's column `name`, with the selected window's value beside the title.
 * @param {Element} parent
 * @param {RunView} view
 * @param {string} name
 * @param {{ title: string, isScatter?: boolean, yDomain?: [number, number] }} options
 */
export function showTimePlot(parent, view, name, { title, isScatter, yDomain }) {
  const { frames, timeline, selection, timeAxis } = view;
  const values = timeline.columns.get(name) ?? [];
  const frameWindows = frames.data.frames.map((frame) => frame.window);
  const { figure } = new LinePlot(parent, {
    title,
    fileStem: name,
    xLabel: timeline.axisLabel,
    series: [{ name: title, x: timeline.centers, y: values, breaks: timeline.breaks, isScatter }],
    yDomain,
    axis: timeAxis,
    describePoint: (row) => timeline.describeRow(row),
    onSelect: (_, row) =>
      selection.selectFrame(d3.bisectCenter(frameWindows, timeline.windows[row])),
  });
  const readout = createHtml("b", { class: "readout", title: "The selected window's value" });
  figure.toolbar.prepend(readout);
  selection.subscribe(["frame"], () => {
    readout.textContent = formatNumber(values[timeline.findRow(frameWindows[selection.frame])]);
  });
}
