// The network of the last window of a run that follows a growing recording.

import * as d3 from "#d3";
import { createDivergingScale } from "#pages/components/colors.js";
import { getElement } from "#pages/components/dom.js";
import { NetworkFrames } from "#pages/components/network_frames.js";
import { NetworkView } from "#pages/components/network_view.js";

/** The colour scale ends at this magnitude, until a node exceeds it. Then the limit doubles. */
const INITIAL_COLOR_LIMIT = 0.25;

/** @type {NetworkView | undefined} */
let view;
let colorLimit = INITIAL_COLOR_LIMIT;
let colorScale = createDivergingScale(colorLimit);

/** @param {ConstructorParameters<typeof NetworkFrames>[0]} network */
export function showLatestNetwork(network) {
  const frames = new NetworkFrames(network);
  const scene = frames.buildScene(0);
  const maxMagnitude = d3.max(Array.from(scene.nodeValues, Math.abs)) ?? 0;
  while (maxMagnitude > colorLimit) {
    colorLimit *= 2;
    colorScale = createDivergingScale(colorLimit);
  }
  getElement("latest").hidden = false;
  const { nodes, quantity } = frames;
  view ??= new NetworkView(getElement("network"), {
    fileStem: "network",
    nodes,
    quantity,
    maxHeight: 540,
  });
  view.show({ ...scene, colorScale, magnitudeRange: [0, 1] });
}
