// The report of `corral correlate` and `corral networks`. Its data comes from networks/mod.rs.

import { createButton, createHtml, getElement } from "#pages/components/dom.js";
import { createPageHeader } from "#pages/components/page_header.js";
import { showActivity } from "#pages/networks/activity.js";
import { showConditions } from "#pages/networks/conditions.js";
import { showControls } from "#pages/networks/controls.js";
import { showExplorer } from "#pages/networks/explorer.js";
import { showMetrics } from "#pages/networks/metrics.js";
import { showProvenance, showQuality } from "#pages/networks/provenance.js";
import { RunView } from "#pages/networks/run_view.js";
import { showSpectra } from "#pages/networks/spectra.js";
import { showVariants } from "#pages/networks/variants.js";
import { showWaves } from "#pages/networks/waves.js";
import { data } from "#pages/report.js";

/** The parts of the page, from the top. One that does not apply to a run adds nothing. */
const PANELS = [
  showControls,
  showExplorer,
  showConditions,
  showSpectra,
  showMetrics,
  showVariants,
  showWaves,
  showActivity,
  showQuality,
  showProvenance,
];

/** @type {import("#pages/networks/run_view.js").ReportData} */
const report = data;

/**
 * Creates a button for each variant, which shows it at the same window.
 * @param {RunView} view
 */
function createVariantTabs({ run, selection }) {
  const buttons = report.runs.map((other, index) => {
    const showVariant = () => {
      showRun(new RunView(report, other, run.network.frames[selection.frame].window));
      getElement(`variant-${index}`).focus();
    };
    const attributes = { id: `variant-${index}`, "aria-pressed": String(other === run) };
    return createButton(other.name, showVariant, attributes);
  });
  return createHtml("nav", { id: "variant-tabs", "aria-label": "Variants" }, ...buttons);
}

/** @param {RunView} view */
function showRun(view) {
  const page = getElement("page");
  page.replaceChildren(createPageHeader(report.title, view.run.summary, view.run.findings));
  if (report.runs.length > 1) page.append(createVariantTabs(view));
  for (const showPanel of PANELS) showPanel(page, view);
}

showRun(new RunView(report, report.runs[0]));
