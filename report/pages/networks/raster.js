// A raster plot of the spikes, with the bursts marked.

import * as d3 from "#d3";
import { COLORS } from "#pages/components/colors.js";
import { decodeFloat64 } from "#pages/components/decode.js";
import { createHtml } from "#pages/components/dom.js";
import {
  appendClippedGroup,
  appendImage,
  clipCanvas,
  containsPoint,
  Figure,
  TITLE_HEIGHT,
} from "#pages/components/figure.js";
import { formatNumber, formatTime, shortenLabels } from "#pages/components/format.js";
import { drawLegend, drawXAxis, X_AXIS_HEIGHT } from "#pages/components/guides.js";
import { MIN_LEFT_MARGIN, RIGHT_MARGIN } from "#pages/components/line_plot.js";
import { AxisOverlay } from "#pages/components/shared_axis.js";
import { drawText, measureWidest } from "#pages/components/text.js";
import { hideTooltip, showTooltip } from "#pages/components/tooltip.js";

/** @typedef {import("#pages/networks/activity.js").ActivityData} ActivityData */

const PLOT_HEIGHT_RANGE = [120, 380];
const ROW_HEIGHT = 12;
const LEGEND_HEIGHT = 18;
/** The height of the bars above the plot that mark the network bursts. */
const BURST_BAR_HEIGHT = 5;
const LABEL_SIZE = 10;
/** A saved raster has this many pixels for each one on the screen. */
const SAVED_RESOLUTION = 2;
const CHANNEL_BURST_COLOR = "#56b4e9";

export class RasterPlot {
  #spikes;
  #labels;
  #shortLabels;
  #axis;
  #channelCount;
  /** The columns `start_s`, `end_s`, `spike_count` and `channel_count`. */
  #bursts;
  /** The columns `start_s`, `end_s` and `channel`. */
  #channelBursts;
  #figure;
  #overlay;
  #area = { left: 0, top: 0, right: 0, bottom: 0 };
  #x = d3.scaleLinear();
  #y = d3.scaleLinear();

  /**
   * @param {Element} container
   * @param {import("#pages/networks/spike_counts.js").SpikeCounts} spikes
   * @param {ActivityData} activity
   * @param {import("#pages/networks/run_view.js").RunView} view
   */
  constructor(container, spikes, activity, { frames, timeAxis, selection }) {
    this.#spikes = spikes;
    this.#labels = frames.nodes.labels;
    this.#shortLabels = shortenLabels(this.#labels);
    this.#axis = timeAxis;
    this.#channelCount = activity.channelCount;
    this.#bursts = (activity.bursts ?? ["", ""]).map(decodeFloat64);
    this.#channelBursts = (activity.channelBursts ?? ["", ""]).map(decodeFloat64);
    const [minHeight, maxHeight] = PLOT_HEIGHT_RANGE;
    const plotHeight = Math.max(minHeight, Math.min(maxHeight, ROW_HEIGHT * spikes.rowCount));
    this.#figure = new Figure(container, {
      fileStem: "raster",
      getHeight: () => TITLE_HEIGHT + BURST_BAR_HEIGHT + plotHeight + X_AXIS_HEIGHT + LEGEND_HEIGHT,
      draw: () => this.#drawFigure(plotHeight),
      exportCanvas: (group) => {
        const { canvas, bounds } = this.#renderSpikes(SAVED_RESOLUTION);
        appendImage(appendClippedGroup(group, this.#area), canvas, bounds);
      },
    });
    this.#overlay = new AxisOverlay(this.#figure, timeAxis, (x) => {
      const time = this.#x.invert(x);
      selection.selectFrame(
        d3.minIndex(frames.data.frames, ({ span }) => Math.abs((span[0] + span[1]) / 2 - time)),
      );
    });
    this.#figure.addPointerListener((event, x, y) => this.#showPosition(event, x, y));
    this.#figure.redraw();
  }

  /** @param {number} row */
  #getFirstNode(row) {
    return Math.ceil((row * this.#labels.length) / this.#spikes.rowCount);
  }

  /** @param {number} plotHeight */
  #drawFigure(plotHeight) {
    const { svg, width, height } = this.#figure;
    const { rowCount, isBinned, binSeconds } = this.#spikes;
    const rows = d3.range(0, rowCount, Math.ceil((ROW_HEIGHT * rowCount) / plotHeight));
    const labels = rows.map((row) => this.#shortLabels[this.#getFirstNode(row)]);
    const labelWidth = measureWidest(labels, LABEL_SIZE);
    const left = Math.round(Math.max(MIN_LEFT_MARGIN, Math.min(width / 5, labelWidth + 6)));
    const top = TITLE_HEIGHT + BURST_BAR_HEIGHT;
    const area = { left, top, right: width - RIGHT_MARGIN, bottom: top + plotHeight };
    this.#area = area;
    this.#x = d3.scaleLinear(this.#axis.domain, [left, area.right]);
    this.#y = d3.scaleLinear([0, rowCount], [top, area.bottom]);

    this.#figure.drawTitle(
      isBinned ? `Spikes, in bins of ${formatNumber(binSeconds)} s` : "Spikes",
    );
    for (const [index, row] of rows.entries()) {
      drawText(svg, labels[index], left - 4, this.#y(row + 0.5), {
        size: LABEL_SIZE,
        anchor: "end",
        maxWidth: left - 4,
      });
    }
    this.#drawBursts();
    drawXAxis(svg, this.#x, area.bottom, { label: "Time (s)" });
    const entries = [
      { name: "Network burst", color: COLORS.orange },
      { name: "Channel burst", color: CHANNEL_BURST_COLOR },
    ];
    drawLegend(svg, entries, { x: left, y: height - LEGEND_HEIGHT, width: width - left });
    this.#overlay.attachToPlot(this.#x, top, area.bottom);

    const context = this.#figure.resetCanvas();
    const { canvas, bounds } = this.#renderSpikes(1);
    clipCanvas(context, area);
    context.imageSmoothingEnabled = false;
    context.drawImage(canvas, bounds.left, top, bounds.right - bounds.left, plotHeight);
  }

  #drawBursts() {
    const { top, bottom } = this.#area;
    const [min, max] = this.#axis.domain;
    /** @type {(columns: Float64Array[], getBounds: (index: number) => number[]) => string} */
    const formatRectangles = ([starts, ends], getBounds) => {
      const path = d3.pathRound(1);
      for (const [index, start] of starts.entries()) {
        if (start > max || ends[index] < min) continue;
        const left = this.#x(Math.max(min, start));
        const [upper, lower] = getBounds(index);
        const width = this.#x(Math.min(max, ends[index])) - left;
        path.rect(left, upper, Math.max(1, width), Math.max(1, lower - upper));
      }
      return String(path);
    };
    /** @param {number} index */
    const getRowBounds = (index) => {
      const channel = this.#channelBursts[2][index];
      const row = Math.floor((channel * this.#spikes.rowCount) / this.#channelCount);
      return [this.#y(row), this.#y(row + 1)];
    };
    /** @type {(name: string, path: string, color: string, opacity: number) => void} */
    const appendPath = (name, path, color, opacity) => {
      const element = this.#figure.svg.append("path").attr("class", name).attr("d", path);
      element.attr("fill", color).attr("fill-opacity", opacity);
    };
    const bars = formatRectangles(this.#bursts, () => [top - BURST_BAR_HEIGHT, top - 1]);
    const bands = formatRectangles(this.#bursts, () => [top, bottom]);
    appendPath("bursts", bars, COLORS.orange, 1);
    appendPath("burst-bands", bands, COLORS.orange, 0.07);
    const channelBursts = formatRectangles(this.#channelBursts, getRowBounds);
    appendPath("channel-bursts", channelBursts, CHANNEL_BURST_COLOR, 0.3);
  }

  /**
   * Returns an image of the visible spikes, in which a pixel is darker the more it holds per channel.
   * @param {number} resolution The image's pixels for each one of the figure.
   */
  #renderSpikes(resolution) {
    const { left, top, right, bottom } = this.#area;
    const height = resolution * (bottom - top);
    const rowCount = Math.min(this.#spikes.rowCount, height);
    const grid = this.#spikes.countSpikes(this.#axis.domain, resolution * (right - left), rowCount);
    const { columnCount } = grid;
    // A row that holds more channels than its neighbours must not look more active.
    const channelCounts = new Float64Array(rowCount);
    for (let channel = 0; channel < this.#channelCount; channel++) {
      const storedRow = Math.floor((channel * this.#spikes.rowCount) / this.#channelCount);
      channelCounts[Math.floor((storedRow * rowCount) / this.#spikes.rowCount)] += 1;
    }
    const counts = grid.counts.map(
      (count, index) => count / channelCounts[Math.floor(index / columnCount)],
    );
    const occupied = counts.filter((count) => count > 0);
    const saturatingCount = d3.quantile(occupied, 0.98) ?? 1;
    const image = new ImageData(columnCount, height);
    for (let y = 0; y < height; y++) {
      const rowStart = Math.floor((y * rowCount) / height) * columnCount;
      for (let column = 0; column < columnCount; column++) {
        const fraction = counts[rowStart + column] / saturatingCount;
        // The pixels are black, so only their opacity is set.
        if (fraction > 0) image.data[4 * (y * columnCount + column) + 3] = 40 + 215 * fraction;
      }
    }
    const canvas = createHtml("canvas", { width: columnCount, height });
    canvas.getContext("2d")?.putImageData(image, 0, 0);
    const end = grid.start + columnCount * grid.columnSeconds;
    return { canvas, bounds: { left: this.#x(grid.start), right: this.#x(end), top, bottom } };
  }

  /**
   * @param {PointerEvent} event
   * @param {number} x
   * @param {number} y
   */
  #showPosition(event, x, y) {
    if (!containsPoint(this.#area, x, y)) return hideTooltip();
    const row = Math.min(this.#spikes.rowCount - 1, Math.floor(this.#y.invert(y)));
    const label = this.#labels[this.#getFirstNode(row)];
    const [starts, ends, spikeCounts, channelCounts] = this.#bursts;
    const burst = starts.findIndex(
      (start, index) => x >= this.#x(start) - 2 && x <= this.#x(ends[index]) + 2,
    );
    /** @type {import("#pages/components/tooltip.js").TooltipRow[]} */
    const rows = [["Time (s)", formatTime(this.#x.invert(x))]];
    if (burst >= 0) {
      rows.push(
        [`Network burst ${burst}`, `${formatTime(starts[burst])} to ${formatTime(ends[burst])} s`],
        ["Spikes", spikeCounts[burst]],
        ["Channels", channelCounts[burst]],
      );
    }
    const isBlock = this.#spikes.rowCount < this.#channelCount;
    showTooltip(event, isBlock ? `The block from ${label}` : label, rows);
  }
}
