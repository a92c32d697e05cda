// The data of a report, and the state that the panels of one of its runs share.

import { computeRange } from "#pages/components/colors.js";
import { NetworkFrames } from "#pages/components/network_frames.js";
import { SharedAxis } from "#pages/components/shared_axis.js";
import { Selection } from "#pages/networks/selection.js";
import { Timeline } from "#pages/networks/timeline.js";

/** @typedef {import("#pages/components/network_frames.js").EncodedMatrix} EncodedMatrix */
/** @typedef {import("#pages/components/network_frames.js").ValueRange} ValueRange */

/**
 * The output of `collect_run_data`.
 * @typedef {object} RunData
 * @property {string} name The variant's subdirectory.
 * @property {string[]} summary
 * @property {string[]} findings
 * @property {string} methods
 * @property {string[]} notes
 * @property {import("#pages/components/network_frames.js").FramesData} network
 * @property {import("#pages/networks/timeline.js").TimelineData} timeline
 * @property {string[]} metricNames The columns of `timeline` that are metrics.
 * @property {EncodedMatrix & { range: ValueRange, isMeanOfEdges: boolean }} meanMatrix
 * @property {import("#pages/networks/conditions.js").ConditionsData | null} conditions
 * @property {import("#pages/networks/spectra.js").SpectraData | null} spectra
 * @property {import("#pages/networks/waves.js").WavesData | null} waves
 * @property {[distance: number, mean: number | null][] | null} distances
 * @property {number[]} richClub
 * @property {(string | number | null)[][]} flaggedChannels
 * @property {number[][]} flaggedWindows
 */

/**
 * The output of `collect_report_data`, with what `write_report` adds.
 * @typedef {object} ReportData
 * @property {string} title
 * @property {string | null} command
 * @property {string | null} reportFlags
 * @property {RunData[]} runs
 * @property {import("#pages/networks/activity.js").ActivityData | null} activity
 */

export class RunView {
  selection = new Selection();

  /**
   * @param {ReportData} report
   * @param {RunData} run
   * @param {number} [initialWindow] By default, the window with the most edges.
   */
  constructor(report, run, initialWindow) {
    this.report = report;
    this.run = run;
    this.frames = new NetworkFrames(run.network);
    this.timeline = new Timeline(run.timeline, run.network.timeUnit);
    const rasterExtent = report.activity?.raster?.extent ?? [];
    this.timeAxis = new SharedAxis(computeRange([...this.timeline.extent, ...rasterExtent]));
    const { frames } = run.network;
    const initialFrame = frames.findIndex((frame) => frame.window === initialWindow);
    this.selection.selectFrame(initialFrame >= 0 ? initialFrame : this.frames.initialFrame);
    if (this.timeline.windowCount > 1) {
      this.selection.subscribe(["frame"], () => {
        this.timeAxis.moveCursor(frames[this.selection.frame].span);
      });
    }
  }
}
