// The live page's buttons, each of which reports what the run did.

import { getElement } from "#pages/components/dom.js";
import { formatCount } from "#pages/components/format.js";
import { sendCommand } from "#pages/live/connection.js";

/** @param {string} text */
export function showReply(text, isError = false) {
  const element = getElement("reply");
  element.textContent = text;
  element.classList.toggle("is-error", isError);
}

/** @param {Error} error */
function showCommandError(error) {
  // `fetch` rejects with a `TypeError` if no response arrives.
  showReply(error instanceof TypeError ? "The run did not respond." : error.message, true);
}

/**
 * @param {number[]} partitions
 * @param {boolean} failed
 */
async function rerunPartitions(partitions, failed) {
  showReply("Sending the rerun…");
  const response = await sendCommand("/rerun", { partitions, failed });
  const { partition_count: count, has_new_files: hasNewFiles } = await response.json();
  const action =
    count > 0 ? `Rerunning ${formatCount(count, "partition")}.` : "Nothing has failed.";
  showReply(hasNewFiles ? `${action} The changed program or files are used from now on.` : action);
}

export function connectButtons() {
  getElement("cancel").addEventListener("click", () => {
    if (!confirm("Cancel the run? Finished partitions are kept.")) return;
    showReply("Cancelling the run…");
    sendCommand("/cancel", {}).catch(showCommandError);
  });
  getElement("rerun-failed").addEventListener("click", () => {
    rerunPartitions([], true).catch(showCommandError);
  });
  getElement("rerun-form").addEventListener("submit", (event) => {
    event.preventDefault();
    const { value } = /** @type {HTMLInputElement} */ (getElement("partitions"));
    const tokens = value.split(/[\s,]+/).filter(Boolean);
    if (tokens.length > 0 && tokens.every((token) => /^\d{1,15}$/.test(token))) {
      rerunPartitions(tokens.map(Number), false).catch(showCommandError);
    } else {
      showReply("Enter partition numbers, such as 7 9.", true);
    }
  });
}
