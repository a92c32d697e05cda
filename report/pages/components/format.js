// Formats numbers, column names and channel labels.

import * as d3 from "#d3";

const NUMBER_FORMATS = {
  integer: new Intl.NumberFormat("en", { maximumFractionDigits: 0, signDisplay: "negative" }),
  fraction: new Intl.NumberFormat("en", { maximumSignificantDigits: 4, signDisplay: "negative" }),
  time: new Intl.NumberFormat("en", { maximumFractionDigits: 4, signDisplay: "negative" }),
};
/** The unit that each suffix of a column name stands for. */
const COLUMN_UNITS = { _hz: "Hz", _s: "s", _per_min: "per min", _deg: "°", _mm: "mm", _um: "µm" };
/** The words of column names that are not written in lower case. */
const COLUMN_WORDS = new Map(["SD", "IQR", "CV", "N"].map((word) => [word.toLowerCase(), word]));

/**
 * Formats a number to 4 significant digits, or to the nearest integer if that is more precise.
 * @param {number | null} value
 */
export function formatNumber(value) {
  if (value === null) return "";
  if (Number.isNaN(value)) return "NaN";
  if (value !== 0 && Math.abs(value) < 1e-6) return value.toExponential(3);
  return NUMBER_FORMATS[Math.abs(value) >= 1000 ? "integer" : "fraction"].format(value);
}

/**
 * Formats a time with up to 4 decimals, however large it is.
 * @param {number} time
 */
export function formatTime(time) {
  return NUMBER_FORMATS.time.format(time);
}

/**
 * @param {number} count
 * @param {string} noun Its plural must end in "s".
 */
export function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Turns `firing_rate_sd_hz` into "Firing rate SD (Hz)".
 * @param {string} name
 */
export function formatColumnName(name) {
  const [suffix, unit] = Object.entries(COLUMN_UNITS).find(([end]) => name.endsWith(end)) ?? [""];
  const words = name.slice(0, name.length - suffix.length).split("_");
  const text = words.map((word) => COLUMN_WORDS.get(word) ?? word).join(" ");
  return text.charAt(0).toUpperCase() + text.slice(1) + (unit ? ` (${unit})` : "");
}

/**
 * Replaces the "u" of a unit such as `uV` by "µ".
 * @param {string} unit
 */
export function formatUnit(unit) {
  return unit.replace(/^u(?=[AVm]\b)/, "µ");
}

/**
 * Removes a first or last word that most labels share, so "EEG Fp1-REF" becomes "Fp1". The labels
 * stay as they are if that would make two of them equal.
 * @param {string[]} labels
 */
export function shortenLabels(labels) {
  const distinctCount = new Set(labels).size;
  let shortened = labels;
  for (const pattern of [/^[^\s_:-]+[\s_:-]+(?=.)/, /(?<=.)[\s_:-]+[^\s_:-]+$/]) {
    const counts = d3.rollup(
      shortened,
      (group) => group.length,
      (label) => label.match(pattern)?.[0],
    );
    const [word, count] = d3.greatest(counts, ([, count]) => count) ?? [];
    if (word === undefined || !count || count < Math.max(2, 0.6 * labels.length)) continue;
    const candidates = shortened.map((label) =>
      label.replace(pattern, (match) => (match === word ? "" : match)),
    );
    if (new Set(candidates).size === distinctCount) shortened = candidates;
  }
  return shortened;
}
