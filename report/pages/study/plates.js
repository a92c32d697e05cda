// Finds the multi-well plates among a study's recordings.

import * as d3 from "#d3";

/** @typedef {{ path: string | null, stream: string | null }} Source */

/**
 * @typedef {object} Well
 * @property {number} row
 * @property {number} column
 * @property {number} [recording] Its index, unless it failed.
 * @property {string} [error] Why it failed.
 */

/** @typedef {{ name: string, rowCount: number, columnCount: number, wells: Well[] }} Plate */

/** The last part of a stream's name, as in `A1`, `Well_B03` and `plate2/C4`. */
const WELL_PATTERN = /^(?:(?<prefix>.*)\/)?(?:well[ _-]?)?(?<row>[A-P])(?<column>\d{1,2})$/i;
/** The rows and columns of the standard plates of 6 to 384 wells. */
const PLATE_FORMATS = [
  [2, 3],
  [3, 4],
  [4, 6],
  [6, 8],
  [8, 12],
  [16, 24],
];

/** @param {number} row */
export function formatRowName(row) {
  return String.fromCharCode("A".charCodeAt(0) + row);
}

/**
 * Returns the smallest standard plate that holds `wells`. A plate that is shown several times, as
 * when a manifest has two spans of each well, is numbered.
 * @param {string} name
 * @param {Well[]} wells
 * @returns {Plate[]}
 */
function layOutPlate(name, wells) {
  const format = PLATE_FORMATS.find(([rowCount, columnCount]) =>
    wells.every(({ row, column }) => row < rowCount && column >= 0 && column < columnCount),
  );
  if (!format) return [];
  const repeats = d3.groups(wells, ({ row, column }) => `${row} ${column}`).map(([, same]) => same);
  const repeatCount = d3.max(repeats, (same) => same.length) ?? 0;
  return d3.range(repeatCount).map((repeat) => ({
    name: repeatCount > 1 ? `${name} (${repeat + 1})` : name,
    rowCount: format[0],
    columnCount: format[1],
    wells: repeats.flatMap((same) => same[repeat] ?? []),
  }));
}

/**
 * @param {Source[]} recordings
 * @param {(Source & { error: string })[]} failures
 */
export function findPlates(recordings, failures) {
  const sources = [
    ...recordings.map((source, recording) => ({ ...source, recording })),
    ...failures,
  ];
  const wells = sources.flatMap((source) => {
    const parts = source.stream?.match(WELL_PATTERN)?.groups;
    if (!parts) return [];
    const row = parts.row.toUpperCase().charCodeAt(0) - "A".charCodeAt(0);
    const plate = [source.path, parts.prefix].filter(Boolean).join("/");
    return { ...source, plate, row, column: Number(parts.column) - 1 };
  });
  const plates = d3.groups(wells, ({ plate }) => plate);
  // Each name omits the directories that all plates share.
  const paths = plates.map(([path]) => path.split("/"));
  const firstDifference = paths[0]?.findIndex((part, index) =>
    paths.some((other) => other[index] !== part || index === other.length - 1),
  );
  return plates.flatMap(([, plateWells], index) =>
    layOutPlate(paths[index].slice(firstDifference).join("/"), plateWells),
  );
}
