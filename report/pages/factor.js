// A factor of a study: a value for each recording, by which recordings are grouped or coloured.

import * as d3 from "#d3";
import { COLORS, listCategoryColors } from "#pages/components/colors.js";

/** A factor whose values are numbers is continuous if it has more levels than this. */
const MAX_NUMERIC_LEVELS = 10;
/** A factor with more levels than this cannot be told apart by colour. */
export const MAX_COLOR_LEVELS = 24;

const collator = new Intl.Collator("en", { numeric: true });

/** @param {string} level */
export function formatLevel(level) {
  return level === "" ? "(empty)" : level;
}

export class Factor {
  /**
   * @param {string} name
   * @param {string[]} values
   */
  constructor(name, values) {
    this.name = name;
    this.values = values;
    const levels = [...new Set(values)].filter((level) => level !== "");
    const isNumeric = levels.every((level) => Number.isFinite(Number(level)));
    levels.sort(isNumeric ? (a, b) => Number(a) - Number(b) : collator.compare);
    const colors = listCategoryColors(levels.length);
    /** Returns the colour of a level. */
    this.getColor = d3.scaleOrdinal(levels, colors).unknown(COLORS.axis);
    this.isContinuous = isNumeric && levels.length > MAX_NUMERIC_LEVELS;
    /** The different values, in ascending order. An empty one is last. */
    this.levels = values.includes("") ? [...levels, ""] : levels;
  }

  listLegendEntries() {
    return this.levels.map((level) => ({
      name: `${this.name}: ${formatLevel(level)}`,
      color: this.getColor(level),
    }));
  }
}

/**
 * Returns the ways to group recordings: by each factor, all together, and each alone. The first is
 * the default.
 * @param {Factor[]} factors
 * @param {string[]} recordingNames
 */
export function listGroupFactors(factors, recordingNames) {
  return [
    ...d3.sort(factors, ({ levels }) => levels.length === 1),
    new Factor("", new Array(recordingNames.length).fill("all recordings")),
    new Factor("recording", recordingNames),
  ];
}
