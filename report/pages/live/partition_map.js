// A square for each partition of a run, or for each range of consecutive partitions.

import { createHtml, getElement } from "#pages/components/dom.js";
import { formatNumber } from "#pages/components/format.js";

/** @typedef {{ total: number, done: number, leased: number, failed: number }} PartitionCounts */

/**
 * Returns the most urgent state among the partitions of a cell.
 * @param {PartitionCounts} cell
 */
function getCellState({ total, done, leased, failed }) {
  if (failed > 0) return "failed";
  if (leased > 0) return "leased";
  return done === total ? "done" : "waiting";
}

/**
 * @param {PartitionCounts[]} cells
 * @param {PartitionCounts} totals
 */
export function showPartitionMap(cells, { total, done, leased, failed }) {
  const map = getElement("map");
  const cellSize = Math.sqrt((map.clientWidth * 120) / cells.length);
  map.style.setProperty("--cell-size", `${Math.max(4, Math.min(22, Math.floor(cellSize)))}px`);
  // The elements are kept, so that a tooltip stays open.
  while (map.children.length > cells.length) map.lastChild?.remove();
  for (const [index, cell] of cells.entries()) {
    const square = map.children[index] ?? map.appendChild(createHtml("div"));
    const state = getCellState(cell);
    const first = index * cells[0].total;
    const range = `Partitions ${first} to ${first + cell.total - 1}: ${cell.done} done`;
    square.className = state;
    square.setAttribute("title", cell.total > 1 ? range : `Partition ${first}: ${state}`);
  }

  const counts = { done, leased, failed, waiting: total - done - leased - failed };
  const entries = Object.entries(counts).flatMap(([state, count]) => [
    createHtml("span", {}, createHtml("i", { class: state }), ` ${formatNumber(count)} ${state}`),
    " ",
  ]);
  getElement("legend").replaceChildren(...entries);
}
