// Talks to the server in live_page.rs.

const RETRY_DELAY_MILLISECONDS = 500;
/** A request that a broken tunnel leaves unanswered is repeated after this time. */
const STATUS_TIMEOUT_MILLISECONDS = 15_000;

/** Tells the server which tabs are still waiting for the final status. */
const PAGE_ID = String(Math.random());

/**
 * Fetches `path` with this page's token. Throws the response text if the status is an error.
 * @param {string} path
 * @param {RequestInit} options
 */
async function sendRequest(path, options) {
  const headers = { "Content-Type": "application/json", "Corral-Page": PAGE_ID };
  const response = await fetch(path + location.search, { ...options, headers });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/**
 * @param {string} path
 * @param {object} body
 */
export function sendCommand(path, body) {
  return sendRequest(path, { method: "POST", body: JSON.stringify(body) });
}

/** Lets the run exit without waiting for this page. It may exit before it responds. */
function closePage() {
  sendRequest("/close", { method: "POST", keepalive: true }).catch(() => {});
}

async function fetchSnapshot() {
  const signal = AbortSignal.timeout(STATUS_TIMEOUT_MILLISECONDS);
  return (await sendRequest("/status", { signal })).json();
}

/**
 * Requests the status until the run has ended, however often that fails. The server sets the pace.
 * @param {(snapshot: any) => void} onSnapshot
 * @param {() => void} onDisconnect
 */
export async function pollUntilRunEnds(onSnapshot, onDisconnect) {
  addEventListener("pagehide", closePage);
  while (true) {
    const snapshot = await fetchSnapshot().catch(() => null);
    if (snapshot === null) {
      onDisconnect();
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MILLISECONDS));
      continue;
    }
    onSnapshot(snapshot);
    if (snapshot.status.state !== "running") return closePage();
  }
}
