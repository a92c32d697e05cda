// The parts of d3 that pages import as "#d3". `npm run bundle` builds d3.min.js from this file.
export * from "d3-array";
export * from "d3-axis";
export * from "d3-brush";
export * from "d3-color";
export * from "d3-format";
export * from "d3-interpolate";
export * from "d3-path";
export * from "d3-quadtree";
export * from "d3-scale";
export * from "d3-scale-chromatic";
export * from "d3-selection";
export * from "d3-shape";
export * from "d3-zoom";
