// Builds libraries/d3.min.js, which starts with the licence of each package in it.

import { globSync, readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

function formatLicense(packageDirectory: string): string {
  const { name, version } = JSON.parse(readFileSync(`${packageDirectory}/package.json`, "utf8"));
  const [licensePath] = globSync(`${packageDirectory}/LICENSE*`);
  if (!licensePath) throw new Error(`${packageDirectory} has no LICENSE file`);
  return `/*! ${name} ${version}\n\n${readFileSync(licensePath, "utf8").trim()}\n*/\n`;
}

const { outputFiles, metafile } = buildSync({
  entryPoints: ["libraries/d3.js"],
  bundle: true,
  format: "esm",
  minify: true,
  metafile: true,
  write: false,
});
const packageDirectories = Object.values(metafile.outputs)
  .flatMap(({ inputs }) => Object.keys(inputs))
  .flatMap((path) => path.match(/^node_modules\/[^/]+/) ?? []);
const licenses = [...new Set(packageDirectories)].sort().map(formatLicense);
const code = outputFiles.map(({ text }) => text);
writeFileSync("libraries/d3.min.js", [...licenses, ...code].join(""));
