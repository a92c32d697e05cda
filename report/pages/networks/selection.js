// What the reader has selected, which every panel of a run follows.

/** Dispatches the event `frame`, `threshold` or `node` when the property of that name changes. */
export class Selection extends EventTarget {
  frame = 0;
  /** @type {number | undefined} It replaces the run's rule in the network. */
  threshold;
  /** @type {number | undefined} */
  node;
  /** @type {number | undefined} The other node of a selected pair. */
  partner;

  /** @param {number} frame */
  selectFrame(frame) {
    this.frame = frame;
    this.dispatchEvent(new Event("frame"));
  }

  /** @param {number | undefined} threshold */
  selectThreshold(threshold) {
    this.threshold = threshold;
    this.dispatchEvent(new Event("threshold"));
  }

  /**
   * @param {number | undefined} node
   * @param {number} [partner]
   */
  selectNode(node, partner) {
    this.node = node;
    this.partner = partner === node ? undefined : partner;
    this.dispatchEvent(new Event("node"));
  }

  /**
   * Selects a pair, or clears the selection if it is that pair.
   * @param {number} node
   * @param {number} partner
   */
  togglePair(node, partner) {
    if (node === this.node && partner === (this.partner ?? node)) this.selectNode(undefined);
    else this.selectNode(node, partner);
  }

  /**
   * Calls `listener` now, and after each of the events `types`.
   * @param {("frame" | "threshold" | "node")[]} types
   * @param {() => void} listener
   */
  subscribe(types, listener) {
    for (const type of types) this.addEventListener(type, listener);
    listener();
  }
}
