// The live page of `--web`, which shows each status that live_page.rs sends.

import { createHtml, createTable, getElement } from "#pages/components/dom.js";
import { formatCount, formatNumber } from "#pages/components/format.js";
import { connectButtons, showReply } from "#pages/live/commands.js";
import { pollUntilRunEnds } from "#pages/live/connection.js";
import { showLatestNetwork } from "#pages/live/latest_network.js";
import { showPartitionMap } from "#pages/live/partition_map.js";
import { ProgressPlots } from "#pages/live/progress_plots.js";

/** @typedef {import("#pages/live/partition_map.js").PartitionCounts} PartitionCounts */
/** @typedef {{ name: string, directory: string, command: string }} Run */

/**
 * The fields of `AgentStatus` that the page shows.
 * @typedef {object} Agent
 * @property {string} host
 * @property {number} pid
 * @property {string | null} job
 * @property {string} state
 * @property {string | null} reason
 * @property {number} threads
 * @property {number} partitions_done
 * @property {number} partitions_per_second
 * @property {number} bytes_sent
 * @property {number} bytes_received
 */

/**
 * @typedef {object} Pool
 * @property {string} scheduler
 * @property {number} queued
 * @property {number} held
 * @property {number} running
 * @property {{ jobs: number, kind: string, text: string }[]} notices
 */

/**
 * The fields of `RunStatus` that the page shows.
 * @typedef {object} Status
 * @property {string} state
 * @property {string | null} error
 * @property {PartitionCounts} partitions
 * @property {number} seconds
 * @property {number | null} seconds_left
 * @property {Agent[]} agents
 * @property {Pool[]} pools
 * @property {{ partition: number, reason: string, stderr: string }[]} failed
 */

const MAX_TABLE_ROWS = 200;

const progressPlots = new ProgressPlots(getElement("traces"));
/** @type {Run} */
let run = { name: "corral", directory: "DIR", command: "" };

/** @param {number} seconds */
function formatDuration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes === 0) return `${Math.floor(seconds)} s`;
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/**
 * Changes only what differs, so that the user's text selection stays.
 * @param {string} elementId
 * @param {(Node | string)[]} children
 */
function updateContents(elementId, ...children) {
  const element = getElement(elementId);
  const replacement = createHtml("div", {}, ...children);
  if (replacement.textContent === element.textContent) return;
  const scrollingBox = element.querySelector(".scrollable");
  const scrollOffsets = { left: scrollingBox?.scrollLeft, top: scrollingBox?.scrollTop };
  element.replaceChildren(...replacement.childNodes);
  element.querySelector(".scrollable")?.scrollTo(scrollOffsets);
}

/**
 * Hides the notice if `message` is null.
 * @param {string} elementId
 * @param {string | null} message
 */
function showNotice(elementId, message) {
  updateContents(elementId, message ?? "");
  getElement(elementId).hidden = !message;
}

/**
 * @param {string} state
 * @param {string} progress
 */
function showState(state, progress) {
  updateContents("state", state);
  getElement("state").dataset.state = state;
  getElement("commands").toggleAttribute("disabled", state !== "running");
  document.title = [run.name, state, progress].filter(Boolean).join(": ");
}

/** @param {Status} status */
function showHeadline({ state, partitions, seconds, seconds_left: secondsLeft }) {
  const progress = `${formatNumber(partitions.done)} of ${formatCount(partitions.total, "partition")}`;
  const remaining =
    secondsLeft === null ? "" : `, about ${formatDuration(Math.ceil(secondsLeft))} left`;
  showState(state, progress);
  updateContents("name", run.name);
  updateContents("command", run.command);
  updateContents("headline", `${progress} done after ${formatDuration(seconds)}${remaining}`);
}

/** @param {Pool[]} pools */
function showPools(pools) {
  const elements = pools.flatMap(({ scheduler, queued, held, running, notices }) => [
    createHtml("p", {}, `${scheduler}: ${queued} queued, ${held} held, ${running} running`),
    ...notices.map(({ jobs, kind, text }) => createHtml("pre", {}, `${jobs} ${kind}: ${text}`)),
  ]);
  updateContents("pools", ...elements);
}

/** @param {Agent[]} agents */
function showAgents(agents) {
  const headings = [
    "Host",
    "Process id",
    "State",
    "Threads",
    "Done",
    "Per second",
    "MB sent",
    "MB received",
  ];
  const rows = agents
    .slice(-MAX_TABLE_ROWS)
    .map((agent) => [
      agent.job ? `${agent.host} (${agent.job})` : agent.host,
      String(agent.pid),
      agent.reason ? `${agent.state}: ${agent.reason}` : agent.state,
      agent.threads,
      agent.partitions_done,
      agent.partitions_per_second.toFixed(1),
      (agent.bytes_sent / 1e6).toFixed(1),
      (agent.bytes_received / 1e6).toFixed(1),
    ]);
  updateContents("agents", rows.length > 0 ? createTable(headings, rows) : "None has joined yet.");
}

/** @param {Status["failed"]} failures */
function showFailures(failures) {
  const elements = failures
    .slice(0, MAX_TABLE_ROWS)
    .flatMap(({ partition, reason, stderr }) => [
      createHtml("p", {}, `Partition ${partition}: ${reason}`),
      stderr ? createHtml("pre", {}, stderr) : "",
    ]);
  updateContents("failures", ...elements);
  getElement("failed").hidden = failures.length === 0;
}

/** @param {Status} status */
function describeNextStep({ state, partitions }) {
  if (partitions.failed > 0) {
    return `To retry what failed, run: corral rerun ${run.directory} --failed`;
  }
  return state === "done" ? `The results are in ${run.directory}.` : "";
}

/** @param {{ run: Run, status: Status, map: PartitionCounts[], network: any }} snapshot */
function showSnapshot(snapshot) {
  const { status, map, network } = snapshot;
  run = snapshot.run;
  showNotice("connection", null);
  showNotice("error", status.error);
  showHeadline(status);
  if (network) showLatestNetwork(network);
  showPartitionMap(map, status.partitions);
  showFailures(status.failed);
  showPools(status.pools);
  showAgents(status.agents);
  if (status.state === "running") {
    const agentCount = status.agents.filter(({ state }) => state === "connected").length;
    progressPlots.appendPoint({
      seconds: status.seconds,
      doneCount: status.partitions.done,
      agentCount,
    });
  } else {
    showReply(describeNextStep(status));
  }
}

function showDisconnection() {
  showState("not responding", "");
  showNotice(
    "connection",
    "The run does not respond, so this page shows its last known status and keeps trying. " +
      `If the run has ended, this shows how: corral status ${run.directory}`,
  );
}

connectButtons();
pollUntilRunEnds(showSnapshot, showDisconnection);
