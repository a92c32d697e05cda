// Axial slices of a volume, with the subject's left on the left.

import * as d3 from "#d3";
import { createDivergingScale, listCategoryColors } from "#pages/components/colors.js";
import { decodeBytes } from "#pages/components/decode.js";
import { createHtml } from "#pages/components/dom.js";
import { appendImage, containsPoint, Figure, TITLE_HEIGHT } from "#pages/components/figure.js";
import { formatColumnName } from "#pages/components/format.js";
import {
  COLOR_BAR_HEIGHT,
  drawColorBar,
  drawLegend,
  layOutLegend,
} from "#pages/components/guides.js";
import { drawText, measureText } from "#pages/components/text.js";
import { hideTooltip, showTooltip } from "#pages/components/tooltip.js";
import { formatLevel, listLevelColors, renderIndexedImage } from "#pages/levels.js";

/**
 * The output of `Slices::encode_background_and_clusters`. Images have a byte for each pixel.
 * @typedef {object} Slices
 * @property {[number, number]} size The width and height of a slice, in pixels.
 * @property {number} aspect A slice's physical height over its width.
 * @property {number[]} zIndices
 * @property {number[] | null} zMillimetres Null if the file states no orientation.
 * @property {string} background The levels of the mean image.
 * @property {{ count: number, labels: string } | null} clusters
 */

/** @typedef {{ name: string, range: [number, number], levels: string }} Feature */

/**
 * What is drawn over the mean image.
 * @typedef {object} Overlay
 * @property {string} title
 * @property {string} fileStem
 * @property {Uint8Array} bytes
 * @property {string[]} colors The colour of each byte.
 * @property {(byte: number) => import("#pages/components/tooltip.js").TooltipRow} describeByte
 * @property {(width: number) => number} getKeyHeight
 * @property {(figure: Figure, y: number) => void} drawKey
 */

/** A row has 4 slices, or 6 if their aspect exceeds this. */
const NARROW_ASPECT = 1.5;
const GAP_PIXELS = 6;
const LABEL_HEIGHT = 14;
const MAX_SLICE_HEIGHT = 220;
/** An image has at least this many pixels a side, so that no viewer blurs its voxels. */
const MIN_IMAGE_PIXELS = 300;
const BACKGROUND_COLORS = ["black", ...d3.quantize(d3.interpolateRgb("#444", "#ccc"), 255)];
const FEATURE_TITLES = new Map([
  ["trend", "Trend (per s)"],
  ["peak_frequency", "Peak frequency (Hz)"],
  ["centroid", "Spectral centroid (Hz)"],
  ["outliers", "Outliers (volumes)"],
  ["falff", "fALFF"],
  ["davies_bouldin", "Davies-Bouldin index"],
]);

/**
 * Returns the colour of each cluster, from cluster 1.
 * @param {number} count
 */
export function listClusterColors(count) {
  // The largest cluster is translucent, to show the mean image.
  return ["rgba(190, 196, 205, 0.45)", ...listCategoryColors(count - 1)];
}

/** @param {string} name */
export function formatFeatureName(name) {
  return FEATURE_TITLES.get(name) ?? formatColumnName(name);
}

/**
 * @param {Slices} slices
 * @param {number} width
 */
function layOutSlices({ zIndices, aspect }, width) {
  const columnCount = Math.min(aspect > NARROW_ASPECT ? 6 : 4, zIndices.length);
  const fittingWidth = (width - GAP_PIXELS * (columnCount - 1)) / columnCount;
  const sliceWidth = Math.floor(Math.min(fittingWidth, MAX_SLICE_HEIGHT / aspect));
  const sliceHeight = Math.round(sliceWidth * aspect);
  return zIndices.map((_, index) => {
    const left = (index % columnCount) * (sliceWidth + GAP_PIXELS);
    const row = Math.floor(index / columnCount);
    const top = TITLE_HEIGHT + LABEL_HEIGHT + row * (LABEL_HEIGHT + sliceHeight + GAP_PIXELS);
    return { left, top, right: left + sliceWidth, bottom: top + sliceHeight };
  });
}

/**
 * @param {Slices} slices
 * @param {Overlay} overlay
 */
function renderSlices({ size: [width, height], zIndices, background }, { bytes, colors }) {
  const layers = [
    renderIndexedImage(decodeBytes(background), width, BACKGROUND_COLORS),
    renderIndexedImage(bytes, width, colors),
  ];
  const zoom = Math.ceil(MIN_IMAGE_PIXELS / Math.max(width, height));
  return zIndices.map((_, index) => {
    const canvas = createHtml("canvas", { width: zoom * width, height: zoom * height });
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.imageSmoothingEnabled = false;
    context.scale(zoom, zoom);
    for (const layer of layers) context.drawImage(layer, 0, -index * height);
    return canvas;
  });
}

/**
 * @param {Slices} slices
 * @param {number} index
 */
function formatSliceName({ zIndices, zMillimetres }, index) {
  if (!zMillimetres) return `slice ${zIndices[index]}`;
  return `z = ${d3.format(".1~f")(zMillimetres[index])} mm`;
}

/**
 * @param {Element} container
 * @param {Slices} slices
 * @param {Overlay} overlay
 */
function showSlices(container, slices, overlay) {
  const images = renderSlices(slices, overlay);
  /** @param {number} width */
  const getKeyTop = (width) => (layOutSlices(slices, width).at(-1)?.bottom ?? 0) + GAP_PIXELS;
  const figure = new Figure(container, {
    fileStem: overlay.fileStem,
    getHeight: (width) => getKeyTop(width) + overlay.getKeyHeight(width),
    draw: ({ svg, width }) => {
      figure.drawTitle(overlay.title);
      for (const [index, area] of layOutSlices(slices, width).entries()) {
        const group = svg.append("g").attr("class", "slice");
        appendImage(group, images[index], area);
        const style = { size: 10, maxWidth: area.right - area.left };
        const name = formatSliceName(slices, index);
        // Where a name does not fit, only its number is drawn.
        const fits = measureText(name, style.size) <= style.maxWidth;
        drawText(
          group,
          fits ? name : name.replace(/^z = |^slice | mm$/g, ""),
          area.left,
          area.top - 7,
          style,
        );
        if (slices.zMillimetres && index === 0) drawSideLabels(group, area);
      }
      overlay.drawKey(figure, getKeyTop(width));
    },
  });
  figure.addPointerListener((event, x, y) => {
    const areas = layOutSlices(slices, figure.width);
    const index = areas.findIndex((area) => containsPoint(area, x, y));
    if (index < 0) return hideTooltip();
    const { left, top, right, bottom } = areas[index];
    const [width, height] = slices.size;
    const column = d3.scaleQuantize([left, right], d3.range(width))(x);
    const row = d3.scaleQuantize([top, bottom], d3.range(height))(y);
    const byte = overlay.bytes[(index * height + row) * width + column];
    if (byte === 0) return hideTooltip();
    showTooltip(event, formatSliceName(slices, index), [overlay.describeByte(byte)]);
  });
  figure.redraw();
}

/**
 * @param {import("#pages/components/figure.js").SvgSelection} parent
 * @param {import("#pages/components/figure.js").Area} area
 */
function drawSideLabels(parent, { left, top, right }) {
  for (const [text, x] of Object.entries({ L: left + 7, R: right - 7 })) {
    drawText(parent, text, x, top + 9, { anchor: "middle", color: "white", isBold: true })
      .attr("stroke", "black")
      .attr("stroke-width", 2.5)
      .attr("paint-order", "stroke");
  }
}

/**
 * Shows nothing if the run has no clusters.
 * @param {Element} container
 * @param {Slices} slices
 */
export function showClusterSlices(container, slices) {
  if (!slices.clusters) return;
  const colors = listClusterColors(slices.clusters.count);
  const entries = colors.map((color, index) => ({ name: `${index + 1}`, color }));
  showSlices(container, slices, {
    title: "Clusters, over the mean image",
    fileStem: "clusters",
    bytes: decodeBytes(slices.clusters.labels),
    colors: ["transparent", ...colors],
    describeByte: (label) => ["Cluster", label],
    getKeyHeight: (width) => layOutLegend(entries, width).height,
    drawKey: ({ svg, width }, y) => drawLegend(svg, entries, { x: 0, y, width }),
  });
}

/**
 * @param {Element} container
 * @param {Slices} slices
 * @param {Feature} feature
 */
export function showFeatureSlices(container, slices, { name, range, levels }) {
  const [min, max] = range;
  const isSymmetric = min < 0 && min === -max;
  const interpolateColor = isSymmetric
    ? createDivergingScale(1).interpolator()
    : d3.interpolateViridis;
  const scale = d3.scaleSequential([min, max > min ? max : min + 1], interpolateColor);
  const title = formatFeatureName(name);
  showSlices(container, slices, {
    title,
    fileStem: name,
    bytes: decodeBytes(levels),
    colors: listLevelColors(interpolateColor),
    describeByte: (level) => [title, formatLevel(level, range)],
    getKeyHeight: () => COLOR_BAR_HEIGHT,
    drawKey: ({ svg, width }, y) =>
      drawColorBar(svg, scale, title, { x: 20, y, width: Math.min(260, width - 50) }),
  });
}
