// The colours of all pages. The scales and the first seven categories suit colour-blind readers.

import * as d3 from "#d3";

/** @typedef {d3.ScaleSequential<string>} ColorScale */

export const COLORS = {
  text: "#1c2530",
  muted: "#566170",
  axis: "#8b95a3",
  grid: "#eceef2",
  missing: "#d9dce1",
  blue: "#0072b2",
  orange: "#d55e00",
  positive: "#b2182b",
  negative: "#2166ac",
};

/** Okabe and Ito's palette, without black. */
const CATEGORY_COLORS = [
  COLORS.blue,
  COLORS.orange,
  "#009e73",
  "#cc79a7",
  "#e69f00",
  "#56b4e9",
  "#b8ad1f",
];
/** A scale diverges if its lowest value is below this fraction of its largest magnitude. */
const DIVERGING_FRACTION = -0.2;

/**
 * Returns `[min, max]` of the finite `values`, widened if necessary so that `min < max`.
 * @param {Iterable<number>} values
 * @returns {[number, number]}
 */
export function computeRange(values) {
  let min = Number.POSITIVE_INFINITY;
  let max = Number.NEGATIVE_INFINITY;
  for (const value of values) {
    if (Number.isFinite(value)) {
      if (value < min) min = value;
      if (value > max) max = value;
    }
  }
  if (min < max) return [min, max];
  if (min > max) return [0, 1];
  return min < 0 ? [min, 0] : [0, max || 1];
}

/**
 * Returns a blue-to-red scale that is white at 0.
 * @param {number} maxMagnitude
 * @returns {ColorScale}
 */
export function createDivergingScale(maxMagnitude) {
  const domain = d3.nice(-maxMagnitude, maxMagnitude, 10);
  return d3.scaleSequential(domain, (fraction) => d3.interpolateRdBu(1 - fraction)).clamp(true);
}

/**
 * Returns a scale for `values` with round limits: viridis, unless negative values are significant.
 * @param {Iterable<number>} values
 * @param {boolean} [isSigned] If given, it decides whether the scale diverges.
 * @returns {ColorScale}
 */
export function createValueScale(values, isSigned) {
  const [min, max] = computeRange(values);
  const maxMagnitude = Math.max(-min, max);
  if (isSigned ?? min < DIVERGING_FRACTION * maxMagnitude)
    return createDivergingScale(maxMagnitude);
  return d3.scaleSequential(d3.nice(min, max, 10), d3.interpolateViridis).clamp(true);
}

/**
 * Returns `count` different colours.
 * @param {number} count
 */
export function listCategoryColors(count) {
  if (count <= CATEGORY_COLORS.length) return CATEGORY_COLORS.slice(0, count);
  const lightnesses = [42, 74, 58];
  // The hues form whole cycles of lightness, so that the last colour differs from the first.
  const hueCount = 3 * Math.ceil(count / 3);
  return d3
    .range(count)
    .map((index) => d3.hcl(250 + (360 * index) / hueCount, 52, lightnesses[index % 3]).formatHex());
}

/**
 * Returns the colour of text that is readable on `background`.
 * @param {string} background
 */
export function chooseTextColor(background) {
  return d3.lab(background).l < 60 ? "white" : COLORS.text;
}
