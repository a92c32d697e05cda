// The one tooltip of a page, which follows the pointer.

import { createHtml } from "#pages/components/dom.js";
import { formatNumber } from "#pages/components/format.js";

/** @typedef {[name: string, value: string | number]} TooltipRow */

const POINTER_OFFSET_PIXELS = 14;

const tooltip = createHtml("div", { id: "tooltip", role: "tooltip", hidden: "" });
document.documentElement.append(tooltip);
document.addEventListener("scroll", hideTooltip, { passive: true });

/**
 * @param {MouseEvent} event
 * @param {string} title
 * @param {TooltipRow[]} rows
 */
export function showTooltip(event, title, rows) {
  const lines = rows.map(([name, value]) => {
    const text = typeof value === "number" ? formatNumber(value) : value;
    return createHtml("div", {}, createHtml("span", {}, name), " ", createHtml("b", {}, text));
  });
  tooltip.replaceChildren(createHtml("strong", {}, title), ...lines);
  tooltip.hidden = false;
  /** @type {(pointer: number, size: number, limit: number) => number} */
  const chooseStart = (pointer, size, limit) =>
    pointer + POINTER_OFFSET_PIXELS + size <= limit
      ? pointer + POINTER_OFFSET_PIXELS
      : Math.max(0, pointer - POINTER_OFFSET_PIXELS - size);
  const x = chooseStart(event.clientX, tooltip.offsetWidth, document.documentElement.clientWidth);
  const y = chooseStart(event.clientY, tooltip.offsetHeight, window.innerHeight);
  tooltip.style.translate = `${x}px ${y}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}
