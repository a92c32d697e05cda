// The recordings, factors and metrics of a study, from study/mod.rs.

import * as d3 from "#d3";
import { decodeFloats } from "#pages/components/decode.js";
import { formatColumnName } from "#pages/components/format.js";
import { Factor } from "#pages/factor.js";
import { data } from "#pages/report.js";

/**
 * @typedef {object} Recording
 * @property {string} name
 * @property {string | null} path
 * @property {string | null} stream
 * @property {string[]} summary
 * @property {string[]} findings
 */

/** @typedef {{ name: string, title: string, runValues: Float32Array | Float64Array }} Metric */

/** @type {Recording[]} */
export const recordings = data.recordings;
export const recordingNames = recordings.map(({ name }) => name);
/** @type {string[]} The subdirectory of each variant. A study without variants has one empty name. */
export const variants = data.variants;
/** @type {{ path: string, stream: string, error: string }[]} */
export const failures = data.failures;
/** @type {Factor[]} */
export const factors = data.factors.map(
  (/** @type {{ name: string, values: string[] }} */ { name, values }) => new Factor(name, values),
);
/** @type {Metric[]} */
export const metrics = data.metrics.map(
  (/** @type {{ name: string, values: any }} */ { name, values }) => ({
    name,
    title: formatColumnName(name),
    runValues: decodeFloats(values),
  }),
);

/** @type {[recording: number, variant: number][]} */
const runKeys = data.runs;
const runIndices = d3.index(
  runKeys.keys(),
  (run) => runKeys[run][1],
  (run) => runKeys[run][0],
);

/**
 * Returns the index of a run in `runValues` and in the figures, or -1 if there is no such run.
 * @param {number} recording
 * @param {number} variant
 */
export function findRun(recording, variant) {
  return runIndices.get(variant)?.get(recording) ?? -1;
}

/**
 * Returns the metric's value in each recording.
 * @param {Metric} metric
 * @param {number} variant
 */
export function listValues({ runValues }, variant) {
  return recordings.map((_, recording) => runValues[findRun(recording, variant)] ?? Number.NaN);
}
