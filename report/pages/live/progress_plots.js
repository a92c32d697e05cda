// Plots the throughput and the number of agents since the live page was opened.

import { LinePlot } from "#pages/components/line_plot.js";

/** @typedef {{ seconds: number, doneCount: number, agentCount: number }} ProgressPoint */

const MAX_POINTS = 600;
/** The number of points over which the completion rate is averaged. */
const RATE_WINDOW_POINTS = 6;

export class ProgressPlots {
  /** @type {ProgressPoint[]} */
  #points = [];
  #ratePlot;
  #agentPlot;

  /** @param {Element} container */
  constructor(container) {
    const options = { xLabel: "Elapsed time (s)", series: [], height: 150 };
    const rateTitle = "Partitions per second";
    this.#ratePlot = new LinePlot(container, { ...options, title: rateTitle, fileStem: "rate" });
    const agentTitle = "Connected agents";
    this.#agentPlot = new LinePlot(container, {
      ...options,
      title: agentTitle,
      fileStem: "agents",
    });
  }

  /** @param {ProgressPoint} point */
  appendPoint(point) {
    this.#points.push(point);
    if (this.#points.length > MAX_POINTS) {
      this.#points = this.#points.filter((_, index) => index % 2 === 0);
    }
    const points = this.#points;
    const x = points.map(({ seconds }) => seconds);
    const rates = points.map(({ seconds, doneCount }, index) => {
      const previous = points[Math.max(0, index - RATE_WINDOW_POINTS)];
      return Math.max(0, doneCount - previous.doneCount) / (seconds - previous.seconds);
    });
    this.#ratePlot.setSeries([{ name: "Partitions per second", x, y: rates }]);
    this.#agentPlot.setSeries([{ name: "Agents", x, y: points.map((each) => each.agentCount) }]);
  }
}
