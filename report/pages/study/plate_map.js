// A multi-well plate, with each well coloured by a metric or a factor.

import * as d3 from "#d3";
import { COLORS, chooseTextColor } from "#pages/components/colors.js";
import { Figure, TITLE_HEIGHT } from "#pages/components/figure.js";
import { formatNumber } from "#pages/components/format.js";
import {
  COLOR_BAR_HEIGHT,
  drawColorBar,
  drawLegend,
  layOutLegend,
} from "#pages/components/guides.js";
import { drawText, measureText } from "#pages/components/text.js";
import { hideTooltip, showTooltip } from "#pages/components/tooltip.js";
import { formatLevel } from "#pages/factor.js";
import { formatRowName } from "#pages/study/plates.js";

/** @typedef {import("#pages/study/plates.js").Well} Well */

/**
 * @typedef {object} MetricColoring
 * @property {string} name
 * @property {number[]} values A value for each recording.
 * @property {import("#pages/components/colors.js").ColorScale} colorScale
 */

/** @typedef {MetricColoring | import("#pages/factor.js").Factor} Coloring */

const LABEL_MARGIN = 18;
const MAX_WELL_PITCH = 64;
const TEXT_SIZE = 10;

export class PlateMap {
  #plate;
  #recordingNames;
  #onSelect;
  #coloring;

  /**
   * @param {Element} container
   * @param {import("#pages/study/plates.js").Plate} plate
   * @param {{ recordingNames: string[], onSelect: (recording: number) => void }} options
   * @param {Coloring} coloring
   */
  constructor(container, plate, { recordingNames, onSelect }, coloring) {
    this.#plate = plate;
    this.#recordingNames = recordingNames;
    this.#onSelect = onSelect;
    this.#coloring = coloring;
    this.figure = new Figure(container, {
      fileStem: `plate-${plate.name.replaceAll("/", "-")}`,
      getHeight: (width) =>
        this.#layOutWells(width).keyTop +
        ("colorScale" in this.#coloring
          ? COLOR_BAR_HEIGHT
          : layOutLegend(this.#coloring.listLegendEntries(), width).height),
      draw: () => this.#drawPlate(),
    });
    this.figure.redraw();
  }

  /** @param {Coloring} coloring */
  show(coloring) {
    this.#coloring = coloring;
    this.figure.redraw();
  }

  /** @param {number} width */
  #layOutWells(width) {
    const pitch = Math.min(MAX_WELL_PITCH, (width - LABEL_MARGIN - 2) / this.#plate.columnCount);
    const top = TITLE_HEIGHT + LABEL_MARGIN;
    return {
      pitch,
      x: d3.scaleLinear([-0.5, 0.5], [LABEL_MARGIN, LABEL_MARGIN + pitch]),
      y: d3.scaleLinear([-0.5, 0.5], [top, top + pitch]),
      keyTop: top + pitch * this.#plate.rowCount + 8,
    };
  }

  /** @param {Well} well */
  #describeWell({ recording }) {
    const coloring = this.#coloring;
    if (recording === undefined) return { color: "white", text: "failed" };
    if (!("colorScale" in coloring)) {
      const level = coloring.values[recording];
      return { color: coloring.getColor(level), text: formatLevel(level) };
    }
    const value = coloring.values[recording];
    const color = Number.isFinite(value) ? coloring.colorScale(value) : COLORS.missing;
    return { color, text: formatNumber(value) };
  }

  #drawPlate() {
    const { svg, width } = this.figure;
    const { name, rowCount, columnCount, wells } = this.#plate;
    const { pitch, x, y, keyTop } = this.#layOutWells(width);
    this.figure.drawTitle(name);
    /** @type {import("#pages/components/text.js").TextStyle} */
    const style = { anchor: "middle", size: Math.min(TEXT_SIZE, 0.75 * pitch) };
    for (const row of d3.range(rowCount)) drawText(svg, formatRowName(row), 7, y(row), style);
    for (const column of d3.range(columnCount)) {
      drawText(svg, `${column + 1}`, x(column), TITLE_HEIGHT + 8, style);
    }
    for (const [row, column] of d3.cross(d3.range(rowCount), d3.range(columnCount))) {
      const well = wells.find((each) => each.row === row && each.column === column);
      const wellName = `${formatRowName(row)}${column + 1}`;
      const group = svg.append("g").attr("data-well", wellName);
      const circle = group
        .append("circle")
        .attr("cx", x(column))
        .attr("cy", y(row))
        .attr("r", 0.45 * pitch);
      if (!well) {
        circle.attr("fill", "none").attr("stroke", COLORS.missing);
        continue;
      }
      const { color, text } = this.#describeWell(well);
      circle.attr("fill", color).attr("stroke", well.error ? COLORS.positive : COLORS.missing);
      const fits = measureText(text, TEXT_SIZE) <= 0.85 * pitch;
      if (fits || well.error) {
        drawText(group, fits ? text : "×", x(column), y(row), {
          ...style,
          color: chooseTextColor(color),
        });
      }
      this.#addListeners(group, well, wellName, text);
    }
    const coloring = this.#coloring;
    if ("colorScale" in coloring) {
      const position = { x: LABEL_MARGIN + 6, y: keyTop, width: Math.min(260, width - 60) };
      drawColorBar(svg, coloring.colorScale, coloring.name, position);
    } else {
      drawLegend(svg, coloring.listLegendEntries(), { x: 0, y: keyTop, width });
    }
  }

  /**
   * @param {import("#pages/components/figure.js").SvgSelection} group
   * @param {Well} well
   * @param {string} wellName
   * @param {string} text
   */
  #addListeners(group, { recording, error = "" }, wellName, text) {
    group.on("pointerleave", hideTooltip);
    if (recording === undefined) {
      group.on("pointermove", (event) => showTooltip(event, wellName, [["Failed", error]]));
      return;
    }
    const title = this.#recordingNames[recording];
    group
      .attr("class", "selectable")
      .on("pointermove", (event) => showTooltip(event, title, [[this.#coloring.name, text]]))
      .on("click", () => this.#onSelect(recording));
  }
}
