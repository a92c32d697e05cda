// Decodes the spikes that raster.rs encodes, and counts them in columns of time.

import { decodeFloat64, decodeInt16, decodeInt32 } from "#pages/components/decode.js";

/**
 * It has either `rows` and `bins`, with an element for each spike, or `counts`.
 * @typedef {object} RasterData
 * @property {[number, number]} extent
 * @property {string} segments
 * @property {number} rowCount
 * @property {number} binCount
 * @property {string} [rows]
 * @property {string} [bins]
 * @property {string} [counts]
 */

export class SpikeCounts {
  #data;
  #rows;
  #bins;
  #counts;
  #segments;

  /** @param {RasterData} data */
  constructor(data) {
    this.#data = data;
    this.#rows = decodeInt16(data.rows ?? "");
    this.#bins = decodeInt32(data.bins ?? "");
    this.#counts = decodeInt32(data.counts ?? "");
    this.#segments = decodeFloat64(data.segments);
    this.rowCount = data.rowCount;
    this.binSeconds = (data.extent[1] - data.extent[0]) / data.binCount;
    this.isBinned = data.counts !== undefined;
  }

  /**
   * Counts the spikes in a grid that covers `interval`. Its columns hold whole bins.
   * @param {[number, number]} interval
   * @param {number} maxColumnCount
   * @param {number} rowCount At most `this.rowCount`.
   */
  countSpikes([start, end], maxColumnCount, rowCount) {
    const { extent, binCount } = this.#data;
    const firstBin = Math.floor((start - extent[0]) / this.binSeconds);
    const visibleBinCount = Math.ceil((end - extent[0]) / this.binSeconds) - firstBin;
    const binsPerColumn = Math.ceil(visibleBinCount / maxColumnCount);
    const columnCount = Math.ceil(visibleBinCount / binsPerColumn);
    const counts = new Float64Array(rowCount * columnCount);
    /** @type {(row: number, bin: number, count: number) => void} */
    const addSpikes = (row, bin, count) => {
      const column = Math.floor((bin - firstBin) / binsPerColumn);
      if (column < 0 || column >= columnCount) return;
      counts[Math.floor((row * rowCount) / this.rowCount) * columnCount + column] += count;
    };
    for (let index = 0; index < this.#rows.length; index++) {
      addSpikes(this.#rows[index], this.#bins[index], 1);
    }
    for (let index = 0; index < this.#counts.length; index++) {
      addSpikes(Math.floor(index / binCount), index % binCount, this.#counts[index]);
    }
    return {
      counts,
      columnCount,
      start: extent[0] + firstBin * this.binSeconds,
      columnSeconds: binsPerColumn * this.binSeconds,
    };
  }

  /**
   * Returns the pooled firing rate in each column. It is NaN in one that is mostly unobserved.
   * @param {[number, number]} interval
   * @param {number} maxColumnCount
   */
  computePooledRates(interval, maxColumnCount) {
    const { counts, columnCount, start, columnSeconds } = this.countSpikes(
      interval,
      maxColumnCount,
      1,
    );
    // Trials whose clock restarts cover a column several times.
    const coverages = new Float64Array(columnCount);
    for (let index = 0; index < this.#segments.length; index += 2) {
      const first = Math.max(0, (this.#segments[index] - start) / columnSeconds);
      const last = Math.min(columnCount, (this.#segments[index + 1] - start) / columnSeconds);
      for (let column = Math.floor(first); column < last; column++) {
        coverages[column] += Math.min(last, column + 1) - Math.max(first, column);
      }
    }
    return {
      x: counts.map((_, column) => start + (column + 0.5) * columnSeconds),
      y: counts.map((count, column) =>
        coverages[column] < 0.5 ? Number.NaN : count / (coverages[column] * columnSeconds),
      ),
    };
  }
}
