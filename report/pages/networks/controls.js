// The bar that selects the window and the threshold. It stays in view while the page scrolls.

import { createButton, createHtml } from "#pages/components/dom.js";

/** @typedef {import("#pages/networks/run_view.js").RunView} RunView */

const FRAME_INTERVAL_MILLISECONDS = 160;
const THRESHOLD_STEP = 0.01;

/** @param {RunView} view */
function createWindowControls({ frames, selection }) {
  const slider = createHtml("input", {
    id: "slider",
    type: "range",
    min: 0,
    max: frames.count - 1,
    "aria-label": "Window",
  });
  slider.addEventListener("input", () => selection.selectFrame(slider.valueAsNumber));
  const caption = createHtml("output", { id: "window", for: "slider", "aria-live": "off" });
  selection.subscribe(["frame"], () => {
    slider.valueAsNumber = selection.frame;
    caption.value = frames.describeFrame(selection.frame);
    slider.ariaValueText = caption.value;
  });

  /** @type {number | undefined} */
  let timer;
  const showNextFrame = () => {
    if (slider.isConnected) selection.selectFrame((selection.frame + 1) % frames.count);
    else clearInterval(timer);
  };
  const togglePlayback = () => {
    clearInterval(timer);
    timer =
      timer === undefined ? setInterval(showNextFrame, FRAME_INTERVAL_MILLISECONDS) : undefined;
    playButton.textContent = timer === undefined ? "Play" : "Pause";
  };
  const playButton = createButton("Play", togglePlayback, { id: "play" });
  return createHtml("div", { class: "window-controls" }, playButton, slider, caption);
}

/** @param {RunView} view */
function createThresholdControls({ frames, selection }) {
  const { rule, magnitudeRange } = frames.data;
  // Without all pairs, a threshold below the rule's would miss edges.
  const min = frames.hasAllPairs ? 0 : Math.ceil(100 * (rule.threshold ?? 0) - 1e-9) / 100;
  const max = Math.max(1, Math.ceil(magnitudeRange?.[1] ?? 1));
  const limits = { min, max, step: THRESHOLD_STEP };
  const slider = createHtml("input", { type: "range", "aria-label": "Threshold", ...limits });
  const field = createHtml("input", { id: "threshold", type: "number", ...limits });
  for (const input of [slider, field]) {
    input.addEventListener("input", () => {
      if (input.value === "" || !input.validity.valid) return;
      const threshold = input.valueAsNumber;
      selection.selectThreshold(threshold === rule.threshold ? undefined : threshold);
    });
  }
  const resetButton = createButton("Reset", () => selection.selectThreshold(undefined), {
    id: "reset-threshold",
  });
  selection.subscribe(["threshold"], () => {
    const threshold = selection.threshold ?? rule.threshold;
    slider.valueAsNumber = threshold ?? min;
    if (field.valueAsNumber !== threshold) field.value = String(threshold ?? "");
    resetButton.disabled = selection.threshold === undefined;
  });
  const label = createHtml("label", { for: "threshold" }, `${frames.strengthName} >`);
  return createHtml("div", { class: "threshold-controls" }, label, field, slider, resetButton);
}

/**
 * @param {Element} parent
 * @param {RunView} view
 */
export function showControls(parent, view) {
  const bar = parent.appendChild(createHtml("div", { id: "control-bar" }));
  if (view.frames.count > 1) bar.append(createWindowControls(view));
  bar.append(createThresholdControls(view));
}
