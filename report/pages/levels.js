// Draws the images whose pixels are the levels of color_limits.rs, from 1 to 255.

import * as d3 from "#d3";
import { createHtml } from "#pages/components/dom.js";
import { formatNumber } from "#pages/components/format.js";

/** @typedef {[number, number]} Limits */

const MAX_LEVEL = 255;

/**
 * Returns the colour of each level. Level 0 is transparent.
 * @param {(fraction: number) => string} interpolateColor
 */
export function listLevelColors(interpolateColor) {
  return ["transparent", ...d3.quantize(interpolateColor, MAX_LEVEL)];
}

/**
 * Formats the value of `level` with no more digits than the levels resolve.
 * @param {number} level
 * @param {Limits} limits
 */
export function formatLevel(level, [min, max]) {
  if (min === max) return formatNumber(min);
  if (level === 1) return `≤ ${formatNumber(min)}`;
  if (level === MAX_LEVEL) return `≥ ${formatNumber(max)}`;
  const step = (max - min) / (MAX_LEVEL - 1);
  const unit = 10 ** Math.floor(Math.log10(step));
  return `≈ ${formatNumber(unit * Math.round((min + (level - 1) * step) / unit))}`;
}

/**
 * Returns a canvas in which each pixel has the colour that its byte selects.
 * @param {Uint8Array} bytes The rows of the image.
 * @param {number} width
 * @param {string[]} colors
 */
export function renderIndexedImage(bytes, width, colors) {
  const palette = colors.map((color) => {
    const { r, g, b, opacity } = d3.rgb(color);
    return Uint8ClampedArray.of(r, g, b, 255 * opacity);
  });
  const image = new ImageData(width, bytes.length / width);
  for (let pixel = 0; pixel < bytes.length; pixel++)
    image.data.set(palette[bytes[pixel]], 4 * pixel);
  const canvas = createHtml("canvas", { width, height: image.height });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}
