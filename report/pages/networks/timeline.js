// Decodes the windows' times and values that timeline.rs encodes.

import * as d3 from "#d3";
import { decodeBytes, decodeFloat64, decodeFloats, decodeInt32 } from "#pages/components/decode.js";
import { describeWindow } from "#pages/components/network_frames.js";

/**
 * @typedef {object} TimelineData
 * @property {number} windowCount
 * @property {string} windows
 * @property {string} spans
 * @property {string} breaks
 * @property {{ name: string, mean: number | null, values: EncodedFloats }[]} columns
 */
/** @typedef {import("#pages/components/decode.js").EncodedFloats} EncodedFloats */

/** A table with a row for each window, or for those that a long run's plots need. */
export class Timeline {
  #spans;
  #timeUnit;

  /**
   * @param {TimelineData} data
   * @param {string} timeUnit
   */
  constructor(data, timeUnit) {
    const spans = decodeFloat64(data.spans);
    this.#spans = spans;
    this.#timeUnit = timeUnit;
    this.windowCount = data.windowCount;
    this.windows = decodeInt32(data.windows);
    this.breaks = decodeBytes(data.breaks);
    this.centers = Float64Array.from(
      this.windows,
      (_, row) => (spans[2 * row] + spans[2 * row + 1]) / 2,
    );
    this.extent = d3.extent(spans).map(Number);
    this.axisLabel = `Time (${timeUnit})`;
    this.columns = new Map(data.columns.map(({ name, values }) => [name, decodeFloats(values)]));
  }

  /** @param {number} windowIndex The window of a frame, which always has a row. */
  findRow(windowIndex) {
    return d3.bisectLeft(this.windows, windowIndex);
  }

  /** @param {number} row */
  describeRow(row) {
    return describeWindow(this.windows[row], this.#spans.subarray(2 * row), this.#timeUnit);
  }
}
