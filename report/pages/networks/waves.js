// The direction and the speed of the plane wave that fits each window's lags.

import * as d3 from "#d3";
import { COLORS } from "#pages/components/colors.js";
import { appendDiv, appendNamedSection, createNote } from "#pages/components/dom.js";
import { Figure, TITLE_HEIGHT } from "#pages/components/figure.js";
import { formatCount, formatNumber, formatUnit } from "#pages/components/format.js";
import { drawText } from "#pages/components/text.js";
import { hideTooltip, showTooltip } from "#pages/components/tooltip.js";
import { appendValueTables } from "#pages/networks/metrics.js";
import { createTimeZoom, showTimePlot } from "#pages/networks/time_plot.js";

/** @typedef {import("#pages/networks/run_view.js").RunView} RunView */
/** @typedef {{ sectorCounts: number[], medianSpeed: number | null, speedUnit: string | null }} WavesData */

const ROSE_RADIUS = 110;
/** The room around the rose for its labels. */
const ROSE_MARGIN = 22;

/**
 * Draws the histogram of directions in the network's orientation, with the selected window's arrow.
 * @param {Element} parent
 * @param {WavesData} waves
 * @param {RunView} view
 */
function showRose(parent, { sectorCounts }, { frames, timeline, selection }) {
  const sectorDegrees = 360 / sectorCounts.length;
  /** @param {number} degrees From the layout's x axis towards its y axis. */
  const toScreenDegrees = (degrees) => (frames.nodes.yPointsUp ? -degrees : degrees);
  // d3 measures angles clockwise from the top, in radians.
  const toArcAngle = (/** @type {number} */ degrees) =>
    ((90 + toScreenDegrees(degrees)) * Math.PI) / 180;
  const maxCount = Math.max(...sectorCounts);
  // The area of a sector is proportional to its count.
  const radius = d3.scaleSqrt([0, maxCount], [0, ROSE_RADIUS]);

  const rotateArrow = () => {
    const row = timeline.findRow(frames.data.frames[selection.frame].window);
    const degrees = timeline.columns.get("direction_deg")?.[row] ?? Number.NaN;
    const hasFit = Number.isFinite(degrees);
    figure.svg
      .select(".direction")
      .attr("visibility", hasFit ? null : "hidden")
      .attr("transform", hasFit ? `rotate(${toScreenDegrees(degrees)})` : null);
  };
  const drawRose = () => {
    figure.drawTitle("Direction of travel");
    const center = [figure.width / 2, TITLE_HEIGHT + ROSE_MARGIN + ROSE_RADIUS];
    const group = figure.svg.append("g").attr("transform", `translate(${center})`);
    group.append("circle").attr("r", ROSE_RADIUS).attr("fill", "none").attr("stroke", COLORS.axis);
    for (const degrees of [0, 90, 180, -90]) {
      const [x, y] = d3.pointRadial(toArcAngle(degrees), ROSE_RADIUS);
      group.append("line").attr("x2", x).attr("y2", y).attr("stroke", COLORS.missing);
      drawText(group, `${degrees}°`, 1.15 * x, 1.1 * y, { anchor: "middle" });
    }
    for (const [sector, count] of sectorCounts.entries()) {
      const degrees = ((sector * sectorDegrees + 180) % 360) - 180;
      const bounds = [degrees - sectorDegrees / 2, degrees + sectorDegrees / 2];
      const [startAngle, endAngle] = bounds.map(toArcAngle);
      group
        .append("path")
        .attr("class", "sector")
        .attr("d", d3.arc()({ innerRadius: 0, outerRadius: radius(count), startAngle, endAngle }))
        .attr("fill", COLORS.blue)
        .attr("stroke", "white")
        .on("pointermove", (event) =>
          showTooltip(event, `${bounds.join("° to ")}°`, [["Windows", count]]),
        )
        .on("pointerleave", hideTooltip);
    }
    group
      .append("path")
      .attr("class", "direction transient")
      .attr("d", `M0 0H${0.8 * ROSE_RADIUS}m-10 -6l10 6l-10 6`)
      .attr("fill", "none")
      .attr("stroke", COLORS.orange)
      .attr("stroke-width", 2.5)
      .attr("pointer-events", "none");
    const key = `A sector that reaches the circle has ${formatCount(maxCount, "window")}`;
    drawText(figure.svg, key, figure.width / 2, figure.height - 8, {
      anchor: "middle",
      color: COLORS.muted,
    });
    rotateArrow();
  };
  const figure = new Figure(parent, {
    fileStem: "directions",
    getHeight: () => TITLE_HEIGHT + 2 * (ROSE_MARGIN + ROSE_RADIUS) + 18,
    draw: drawRose,
  });
  figure.redraw();
  selection.addEventListener("frame", rotateArrow);
}

/**
 * @param {Element} parent
 * @param {RunView} view
 */
export function showWaves(parent, view) {
  const { run, timeline, timeAxis } = view;
  if (!run.waves) return;
  const section = appendNamedSection(parent, "waves", "Waves");
  const { sectorCounts, medianSpeed, speedUnit } = run.waves;
  const fitCount = d3.sum(sectorCounts);
  if (fitCount === 0) {
    section.append(createNote("No window has enough lagged edges to fit a plane wave."));
    return;
  }
  const unit = formatUnit(speedUnit ?? "");
  const windows = `${formatNumber(fitCount)} of ${formatCount(timeline.windowCount, "window")}`;
  section.append(
    createNote(
      `A plane wave was fitted in ${windows}. The median speed is ${formatNumber(medianSpeed)} ${unit}.`,
    ),
  );
  const tiles = appendDiv(section, "tiles");
  showRose(appendDiv(tiles, "rose"), run.waves, view);
  /** @type {[string, { title: string, yDomain?: [number, number] }][]} */
  const plots = [
    ["speed", { title: `Speed (${unit})` }],
    ["direction_deg", { title: "Direction (°)", yDomain: [-180, 180] }],
    ["r_squared", { title: "Fit (R²)" }],
  ];
  if (timeline.windowCount === 1) {
    const getValue = (/** @type {string} */ name) => timeline.columns.get(name)?.[0] ?? null;
    appendValueTables(
      tiles,
      "Plane wave",
      plots.map(([name, { title }]) => [title, getValue(name)]),
    );
    return;
  }
  section.querySelector("header")?.append(createTimeZoom(timeAxis));
  for (const [name, options] of plots)
    showTimePlot(tiles, view, name, { ...options, isScatter: true });
}
