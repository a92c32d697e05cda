// The conditions side by side: their mean matrices, a difference of two, and their metrics.

import * as d3 from "#d3";
import { createValueScale } from "#pages/components/colors.js";
import {
  appendDiv,
  appendNamedSection,
  createHtml,
  createNote,
  createSelect,
  createTable,
} from "#pages/components/dom.js";
import { formatCount, formatTime } from "#pages/components/format.js";
import { LinePlot } from "#pages/components/line_plot.js";
import { MatrixView } from "#pages/components/matrix_view.js";
import { decodeMatrix } from "#pages/components/network_frames.js";

/** @typedef {import("#pages/networks/run_view.js").RunView} RunView */
/** @typedef {ReturnType<typeof decodeMatrix>} Matrix */

/**
 * A row of `conditions.csv`.
 * @typedef {object} ConditionRow
 * @property {string} condition
 * @property {number | null} time From the event to the window's start.
 * @property {number} trialCount
 * @property {(number | null)[]} metrics The mean of each of the run's `metricNames`.
 * @property {import("#pages/components/network_frames.js").EncodedMatrix} [matrix]
 */

/**
 * @typedef {object} ConditionsData
 * @property {ConditionRow[]} rows
 * @property {import("#pages/components/network_frames.js").ValueRange} range
 */

const MAX_SHOWN_CONDITIONS = 12;

/**
 * @param {Matrix} minuend
 * @param {Matrix} subtrahend
 * @returns {Matrix}
 */
function subtractMatrices(minuend, subtrahend) {
  return {
    triangle: minuend.triangle.map((value, index) => value - subtrahend.triangle[index]),
    diagonal: minuend.diagonal?.map((value, index) => value - (subtrahend.diagonal?.[index] ?? 0)),
  };
}

/** The matrices of the conditions at one time from the event. */
class ConditionMatrices {
  #frames;
  #rows;
  #names;
  #views;
  #differenceView;
  /** The minuend and the subtrahend of the difference. */
  #compared;
  /** @type {number | null} */
  #time = null;

  /**
   * @param {HTMLElement} section
   * @param {ConditionsData} conditions
   * @param {RunView} view
   */
  constructor(section, { rows, range }, { frames }) {
    this.#frames = frames;
    this.#rows = rows;
    const names = [...new Set(rows.map((row) => row.condition))];
    this.#names = names.slice(0, MAX_SHOWN_CONDITIONS);
    this.#compared = [names[1], names[0]];
    const controls = appendDiv(section, "controls");
    const tiles = appendDiv(section, "tiles matrices");
    const options = frames.getMatrixOptions(range);
    this.#views = this.#names.map(
      (_, index) => new MatrixView(tiles, { fileStem: `condition-${index}`, ...options }),
    );
    if (names.length > 1) {
      this.#differenceView = new MatrixView(tiles, {
        fileStem: "condition-difference",
        ...options,
      });
    }
    if (names.length > 2) {
      for (const [index, label] of ["Difference of", "minus"].entries()) {
        const others = names.filter((name) => name !== this.#compared[index]);
        /** @type {[string, string][]} */
        const choices = [this.#compared[index], ...others].map((name) => [name, name]);
        const selectName = (/** @type {string} */ name) => {
          this.#compared[index] = name;
          this.showTime(this.#time);
        };
        controls.append(createSelect(label, choices, selectName));
      }
    }
  }

  /**
   * Returns a matrix of NaN if the condition has no window at the selected time.
   * @param {string} name
   */
  #decodeCondition(name) {
    const row = this.#rows.find(({ condition, time }) => condition === name && time === this.#time);
    const encoded = (row ?? this.#rows[0]).matrix ?? { triangle: "" };
    const matrix = decodeMatrix(encoded, row ? this.#frames.data.valueScale : Number.NaN);
    return { ...matrix, trialCount: row?.trialCount ?? 0 };
  }

  /** @param {number | null} time */
  showTime(time) {
    this.#time = time;
    const hasTimes = this.#rows.some((row) => row.time !== time);
    const suffix = hasTimes ? `, at ${formatTime(time ?? 0)} s` : "";
    for (const [index, name] of this.#names.entries()) {
      const { triangle, diagonal, trialCount } = this.#decodeCondition(name);
      const quantity = `${this.#frames.quantity} in ${formatCount(trialCount, "trial")}${suffix}`;
      this.#views[index].show(triangle, { diagonal, title: name, quantity });
    }
    if (!this.#differenceView) return;
    const [minuend, subtrahend] = this.#compared.map((name) => this.#decodeCondition(name));
    const { triangle, diagonal } = subtractMatrices(minuend, subtrahend);
    this.#differenceView.show(triangle, {
      diagonal,
      title: this.#compared.join(" − "),
      quantity: `Difference${suffix}`,
      colorScale: createValueScale(triangle, true),
    });
  }
}

/**
 * @param {number[]} times
 * @param {ConditionMatrices} matrices
 */
function createTimeControls(times, matrices) {
  const slider = createHtml("input", { id: "event-time", type: "range", max: times.length - 1 });
  const caption = createHtml("output");
  const showTime = () => {
    const time = times[slider.valueAsNumber];
    caption.value = `${formatTime(time)} s from the event`;
    matrices.showTime(time);
  };
  slider.valueAsNumber = d3.bisectCenter(times, 0);
  slider.addEventListener("input", showTime);
  showTime();
  return createHtml("label", { class: "controls muted" }, "Window start", slider, caption);
}

/**
 * Plots each metric that varies against the time from the event, with a line for each condition.
 * @param {Element} parent
 * @param {[string, ConditionRow[]][]} groups
 * @param {RunView} view
 */
function showMetricPlots(parent, groups, { run, frames }) {
  const tiles = appendDiv(parent, "tiles");
  for (const [index, metric] of run.metricNames.entries()) {
    const series = groups.map(([name, rows]) => ({
      name,
      x: rows.map((row) => row.time ?? 0),
      y: rows.map((row) => row.metrics[index]),
    }));
    if (new Set(series.flatMap(({ y }) => y)).size < 2) continue;
    new LinePlot(tiles, {
      title: frames.formatValueName(metric),
      fileStem: `conditions-${metric}`,
      xLabel: "Window start, from the event (s)",
      series,
    });
  }
}

/**
 * @param {Element} parent
 * @param {RunView} view
 */
export function showConditions(parent, view) {
  const { run, frames } = view;
  if (!run.conditions) return;
  const { rows } = run.conditions;
  const section = appendNamedSection(parent, "conditions", "Conditions, averaged over trials");
  const times = d3.sort(new Set(rows.flatMap((row) => row.time ?? [])));
  if (rows[0].matrix) {
    const matrices = new ConditionMatrices(section, run.conditions, view);
    if (times.length > 1)
      section.querySelector("header")?.append(createTimeControls(times, matrices));
    else matrices.showTime(rows[0].time);
  }
  const groups = d3.groups(rows, (row) => row.condition);
  if (times.length > 1) {
    showMetricPlots(section, groups.slice(0, MAX_SHOWN_CONDITIONS), view);
  } else {
    const headings = [
      "Condition",
      "Trials",
      ...run.metricNames.map((name) => frames.formatValueName(name)),
    ];
    section.append(
      createTable(
        headings,
        rows.map((row) => [row.condition, row.trialCount, ...row.metrics]),
      ),
    );
  }
  if (groups.length > MAX_SHOWN_CONDITIONS) {
    section.append(
      createNote(`The figures have ${MAX_SHOWN_CONDITIONS} of the ${groups.length} conditions.`),
    );
  }
}
