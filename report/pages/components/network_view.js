// A network on its electrode layout. Its edges and nodes are on a canvas, and vectors when saved.

import * as d3 from "#d3";
import { COLORS, chooseTextColor, computeRange } from "#pages/components/colors.js";
import {
  appendClippedGroup,
  clipCanvas,
  containsPoint,
  Figure,
  TITLE_HEIGHT,
} from "#pages/components/figure.js";
import { formatCount, formatNumber, formatUnit, shortenLabels } from "#pages/components/format.js";
import { COLOR_BAR_HEIGHT, drawColorBar, drawYAxis } from "#pages/components/guides.js";
import {
  EdgeStyle,
  findNearestEdge,
  formatEdgePath,
  formatLagArrows,
  selectEdges,
} from "#pages/components/network_edges.js";
import { chooseNodeSize, drawNodeLabels, LABEL_SIZE } from "#pages/components/network_labels.js";
import { layOutNodes, zoomLayout } from "#pages/components/network_layout.js";
import {
  appendEdges,
  appendNodes,
  MIN_ROUND_RADIUS,
  paintEdges,
  paintNodes,
} from "#pages/components/network_marks.js";
import { drawText, measureWidest } from "#pages/components/text.js";
import { hideTooltip, showTooltip } from "#pages/components/tooltip.js";
import { PlaneZoom, ZOOM_TOOLBAR_WIDTH } from "#pages/components/zoom.js";

/** @typedef {import("#pages/components/figure.js").SvgSelection} SvgSelection */
/** @typedef {import("#pages/components/network_edges.js").Edge} Edge */
/** @typedef {import("#pages/components/network_layout.js").Layout} Layout */
/** @typedef {import("#pages/components/tooltip.js").TooltipRow} TooltipRow */

/**
 * @typedef {object} NetworkOptions
 * @property {string} fileStem
 * @property {import("#pages/components/network_layout.js").Nodes} nodes
 * @property {string} quantity The name of the edges' values.
 * @property {number} [maxHeight]
 * @property {(node: number | undefined) => void} [onSelect] Called when a click selects a node.
 */

/**
 * @typedef {object} Scene
 * @property {string} caption
 * @property {Edge[]} [edges] Without them, the figure is a map of the nodes' values.
 * @property {number} [edgeCount] The number of edges in the network, if `edges` lacks some.
 * @property {boolean} [isEdgeCountMinimum] Whether the network may have more than `edgeCount`.
 * @property {string} [rule] Which pairs are edges.
 * @property {[number, number]} [magnitudeRange] The values of the thinnest and the widest edge.
 * @property {boolean} [hasNegativeEdges] Whether to colour by sign, even if all edges are positive.
 * @property {string} [lagUnit]
 * @property {ArrayLike<number>} nodeValues
 * @property {string} nodeValueName
 * @property {import("#pages/components/colors.js").ColorScale} colorScale
 * @property {(node: number) => TooltipRow[]} [describeNode] By default, the node's value.
 */

/** It is above the number of nodes, so each node's strongest edge is drawn. */
const MAX_DRAWN_EDGES = 5000;
/** While scenes follow each other within `DRAFT_MILLISECONDS`, fewer edges are drawn. */
const MAX_DRAFT_EDGES = 1000;
/** Drawing more nodes than this leaves time for only half of `MAX_DRAFT_EDGES`. */
const MAX_FAST_NODES = 1024;
const DRAFT_MILLISECONDS = 200;
const MAX_LABEL_WIDTH = 90;
const NODE_COLOR_COUNT = 256;
const SUBTITLE_HEIGHT = 16;
/** The opacity of the nodes that have no edge to the selected one. */
const DIMMED_OPACITY = 0.25;

export class NetworkView {
  /** @type {number | undefined} */
  selectedNode;
  #options;
  #labels;
  #zoom;
  #area = { left: 0, top: 0, right: 0, bottom: 0 };
  /** @type {Layout | undefined} The layout before zooming. */
  #baseLayout;
  /** @type {Layout | undefined} */
  #layout;
  #radius = 0;
  /** @type {(value: number) => string} */
  #getNodeColor = () => COLORS.missing;
  #isDraft = false;
  /** @type {number | undefined} It is set until the last scene has been shown for a while. */
  #draftTimer;
  /** @type {Scene | undefined} */
  #scene;
  /** @type {Edge[]} */
  #drawnEdges = [];
  #edgeStyle = new EdgeStyle([0, 1], 0, { hasPositive: true, hasNegative: false });
  /** @type {{ color: string, opacity: number }[]} */
  #nodeStyles = [];

  /**
   * @param {Element} container
   * @param {NetworkOptions} options
   */
  constructor(container, options) {
    this.#options = options;
    const texts = shortenLabels(options.nodes.labels);
    this.#labels = { texts, maxWidth: Math.min(MAX_LABEL_WIDTH, measureWidest(texts, LABEL_SIZE)) };
    this.figure = new Figure(container, {
      fileStem: options.fileStem,
      getHeight: (width) =>
        Math.min(options.maxHeight ?? 692, TITLE_HEIGHT + Math.max(width, 380) + COLOR_BAR_HEIGHT),
      draw: () => this.#drawFigure(),
      exportCanvas: (group) => this.#exportMarks(group),
    });
    this.#zoom = new PlaneZoom(this.figure, 64);
    this.figure.addPointerListener((event, x, y) => this.#showTarget(event, x, y));
    this.figure.svg
      .on("pointerleave.network", () => this.figure.svg.select(".hover").attr("d", null))
      .on("click", (event) => {
        const node = this.#findNode(...d3.pointer(event));
        this.selectNode(node === this.selectedNode ? undefined : node);
        options.onSelect?.(this.selectedNode);
      });
  }

  /** @param {Scene} scene */
  show(scene) {
    const previous = this.#scene;
    this.#scene = scene;
    const edgeCount = scene.edges?.length ?? 0;
    this.#isDraft = this.#draftTimer !== undefined && edgeCount > this.#getMaxDraftEdgeCount();
    const hasSameKey =
      scene.colorScale === previous?.colorScale && scene.nodeValueName === previous.nodeValueName;
    if (hasSameKey) this.#drawScene();
    else this.figure.redraw();
    clearTimeout(this.#draftTimer);
    this.#draftTimer = setTimeout(() => this.#finishDraft(), DRAFT_MILLISECONDS);
  }

  /**
   * Shows only the edges of `node`, or all edges if it is undefined.
   * @param {number | undefined} node
   */
  selectNode(node) {
    this.selectedNode = node;
    this.#drawScene();
  }

  #getMaxDraftEdgeCount() {
    const hasManyNodes = this.#options.nodes.labels.length > MAX_FAST_NODES;
    return hasManyNodes ? MAX_DRAFT_EDGES / 2 : MAX_DRAFT_EDGES;
  }

  #finishDraft() {
    this.#draftTimer = undefined;
    if (!this.#isDraft) return;
    this.#isDraft = false;
    this.#drawScene();
  }

  /** Draws what does not depend on the window, and then the scene. */
  #drawFigure() {
    if (!this.#scene) return;
    const { svg, width, height } = this.figure;
    const { nodes } = this.#options;
    const top = TITLE_HEIGHT + (this.#scene.edges ? SUBTITLE_HEIGHT : 0);
    const area = { left: 0, top, right: width, bottom: height - COLOR_BAR_HEIGHT - 4 };
    if (!this.#baseLayout || area.right !== this.#area.right) {
      this.#labels.maxWidth = Math.min(this.#labels.maxWidth, Math.max(width / 5, 60));
      this.#baseLayout = layOutNodes(nodes, area, this.#labels.maxWidth);
    }
    this.#area = area;
    this.#zoom.setArea(area);
    const layout = zoomLayout(this.#baseLayout, this.#zoom.transform);
    this.#layout = layout;
    this.#radius = chooseNodeSize(layout, this.#labels).radius;

    if (layout.depthScale) {
      const label = nodes.unit ? `Depth (${formatUnit(nodes.unit)})` : "Depth";
      drawYAxis(svg, layout.depthScale, 60, { label });
    }
    const group = appendClippedGroup(svg, area);
    drawNodeLabels(group, layout, this.#labels, area);
    const outlines = group.append("g").attr("fill", "none").attr("stroke", COLORS.orange);
    outlines.append("path").attr("class", "arrows").attr("stroke-linejoin", "round");
    outlines.append("path").attr("class", "selected").attr("stroke-width", 2.5);
    outlines.append("path").attr("class", "transient hover").attr("stroke-width", 2.5);
    const { colorScale, nodeValueName } = this.#scene;
    const colors = d3.quantize(colorScale.interpolator(), NODE_COLOR_COUNT);
    this.#getNodeColor = d3.scaleQuantize(colorScale.domain(), colors).unknown(COLORS.missing);
    drawColorBar(svg, colorScale, nodeValueName, this.#getKeyPosition(0));
    svg.append("g").attr("class", "scene");
    this.#drawScene();
  }

  /** @param {0 | 1} column */
  #getKeyPosition(column) {
    const { width, height } = this.figure;
    const y = height - COLOR_BAR_HEIGHT;
    if (column === 0) return { x: 14, y, width: Math.min(220, width / 2 - 34) };
    return { x: width / 2 + 6, y, width: width / 2 - 6 };
  }

  #drawScene() {
    const scene = this.#scene;
    const layout = this.#layout;
    if (!scene || !layout) return;
    const { svg } = this.figure;
    const selected = this.selectedNode;
    const edges = (scene.edges ?? []).filter(
      ({ source, target }) => selected === undefined || source === selected || target === selected,
    );
    const maxEdgeCount = this.#isDraft ? this.#getMaxDraftEdgeCount() : MAX_DRAWN_EDGES;
    this.#drawnEdges = selectEdges(edges, layout.points.length, maxEdgeCount);
    const hasNegative = scene.hasNegativeEdges ?? edges.some(({ value }) => value < 0);
    this.#edgeStyle = new EdgeStyle(
      scene.magnitudeRange ?? computeRange(edges.map(({ value }) => Math.abs(value))),
      this.#computeCoverage(layout),
      { hasPositive: !hasNegative || edges.some(({ value }) => value > 0), hasNegative },
    );
    this.#nodeStyles = this.#computeNodeStyles(scene);
    this.#paintMarks(layout);

    svg.selectAll(".inner-label").attr("fill", (node) => {
      const { color, opacity } = this.#nodeStyles[Number(node)];
      return opacity < 1 ? COLORS.muted : chooseTextColor(color);
    });
    svg.select(".hover").attr("d", null);
    svg.select(".selected").attr("d", selected === undefined ? null : this.#formatRing(selected));
    svg
      .select(".arrows")
      .attr("d", scene.lagUnit ? formatLagArrows(layout.points, edges, this.#radius) : null)
      .attr("stroke-width", 0.8 + this.#radius / 9);
    const group = svg.select(".scene");
    group.selectChildren().remove();
    this.figure.drawTitle(scene.caption, group, ZOOM_TOOLBAR_WIDTH);
    if (!scene.edges) return;
    const style = { color: COLORS.muted, maxWidth: this.figure.width };
    drawText(group, this.#describeEdges(scene), 0, TITLE_HEIGHT + 5, style).attr(
      "class",
      "subtitle",
    );
    this.#edgeStyle.drawKey(group, this.#options.quantity, this.#getKeyPosition(1));
  }

  /**
   * Returns the length of the drawn edges over the area that they spread across when zoomed.
   * @param {Layout} layout
   */
  #computeCoverage({ points, kind }) {
    const length = d3.sum(this.#drawnEdges, ({ source, target }) =>
      Math.hypot(points[source].x - points[target].x, points[source].y - points[target].y),
    );
    const { left, top, right, bottom } = this.#area;
    const usedFraction = kind === "probe" ? 0.3 : 0.7;
    return length / (usedFraction * (right - left) * (bottom - top) * this.#zoom.transform.k ** 2);
  }

  /** @param {Scene} scene */
  #computeNodeStyles({ edges, nodeValues }) {
    const selected = this.selectedNode;
    const dimsOthers = edges !== undefined && selected !== undefined;
    const neighbors = new Set(
      dimsOthers ? this.#drawnEdges.flatMap(({ source, target }) => [source, target]) : [],
    );
    return d3.range(nodeValues.length).map((node) => ({
      color: this.#getNodeColor(nodeValues[node]),
      opacity: dimsOthers && node !== selected && !neighbors.has(node) ? DIMMED_OPACITY : 1,
    }));
  }

  /** @param {Scene} scene */
  #describeEdges({ edges = [], edgeCount = edges.length, isEdgeCountMinimum, rule, lagUnit }) {
    const total = `${isEdgeCountMinimum ? "at least " : ""}${formatCount(edgeCount, "edge")}`;
    const drawn = `${formatNumber(this.#drawnEdges.length)} of ${total} drawn`;
    let count = this.#drawnEdges.length < edgeCount ? drawn : total;
    if (this.selectedNode !== undefined) {
      count = `${drawn}, at ${this.#options.nodes.labels[this.selectedNode]}`;
    }
    return [
      count,
      rule?.replace("edges where ", ""),
      lagUnit && "arrows point to the later channel",
    ]
      .filter(Boolean)
      .join(" · ");
  }

  /** Returns true if the nodes are so dense that they would hide the edges. */
  #hasEdgesOnTop() {
    return this.#layout?.kind === "plane" && this.#radius < MIN_ROUND_RADIUS;
  }

  /** @param {Layout} layout */
  #paintMarks(layout) {
    const context = this.figure.resetCanvas();
    clipCanvas(context, this.#area);
    const nodeMarks = { points: layout.points, styles: this.#nodeStyles, radius: this.#radius };
    if (this.#hasEdgesOnTop()) paintNodes(context, nodeMarks);
    paintEdges(context, layout, this.#drawnEdges, this.#edgeStyle);
    if (!this.#hasEdgesOnTop()) paintNodes(context, nodeMarks);
  }

  /** @param {SvgSelection} parent */
  #exportMarks(parent) {
    const layout = this.#layout;
    if (!layout) return;
    const group = appendClippedGroup(parent, this.#area);
    const edges = appendEdges(group, layout, this.#drawnEdges, this.#edgeStyle);
    appendNodes(group, { points: layout.points, styles: this.#nodeStyles, radius: this.#radius });
    if (this.#hasEdgesOnTop()) edges.raise();
  }

  /** @param {number} node */
  #formatRing(node) {
    const { x, y } = this.#layout?.points[node] ?? { x: 0, y: 0 };
    const radius = this.#radius + 2;
    return `M${x} ${y - radius}a${radius} ${radius} 0 1 0 0.01 0Z`;
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #findNode(x, y) {
    if (!this.#layout || !containsPoint(this.#area, x, y)) return undefined;
    const distances = this.#layout.points.map((point) => Math.hypot(point.x - x, point.y - y));
    const node = d3.minIndex(distances);
    return distances[node] <= Math.max(4, this.#radius + 1) ? node : undefined;
  }

  /**
   * Highlights and describes the node or the edge under the pointer.
   * @param {PointerEvent} event
   * @param {number} x
   * @param {number} y
   */
  #showTarget(event, x, y) {
    const scene = this.#scene;
    const layout = this.#layout;
    if (!scene || !layout) return;
    const { nodes, quantity } = this.#options;
    const hover = this.figure.svg.select(".hover");
    const node = this.#findNode(x, y);
    this.figure.svg.style("cursor", node === undefined ? "" : "pointer");
    if (node !== undefined) {
      hover.attr("d", this.#formatRing(node));
      const rows = scene.describeNode?.(node) ?? [[scene.nodeValueName, scene.nodeValues[node]]];
      return showTooltip(event, nodes.labels[node], rows);
    }
    const isInside = containsPoint(this.#area, x, y);
    const edge = isInside ? findNearestEdge(layout, this.#drawnEdges, x, y) : undefined;
    hover.attr("d", edge ? formatEdgePath(layout, edge) : null);
    if (!edge) return hideTooltip();
    const labels = [nodes.labels[edge.source], nodes.labels[edge.target]];
    /** @type {TooltipRow[]} */
    const rows = [[quantity, edge.value]];
    if (edge.lag !== undefined) {
      const name = edge.lag === 0 ? "Lag" : `${labels[edge.lag > 0 ? 0 : 1]} leads by`;
      rows.push([name, `${formatNumber(Math.abs(edge.lag))} ${scene.lagUnit}`]);
    }
    showTooltip(event, labels.join(" – "), rows);
  }
}
