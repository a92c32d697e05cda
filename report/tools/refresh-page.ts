// Puts the current files of pages/ into generated reports, so that an edit shows without a Rust build.
//
// Usage: node tools/refresh-page.ts REPORT.html...

import { globSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const PACKAGE_DIRECTORY = join(import.meta.dirname, "..");

function readSource(path: string): string {
  return readFileSync(join(PACKAGE_DIRECTORY, path), "utf8");
}

function createImportMap(): string {
  const paths = globSync("pages/**/*.js", { cwd: PACKAGE_DIRECTORY });
  const modules = [["#d3", "libraries/d3.min.js"], ...paths.map((path) => [`#${path}`, path])];
  const entries = modules.map(([specifier, path]) => {
    const source = `${readSource(path)}\n//# sourceURL=${path}`;
    return [specifier, `data:text/javascript;base64,${Buffer.from(source).toString("base64")}`];
  });
  return JSON.stringify({ imports: Object.fromEntries(entries) });
}

for (const reportPath of process.argv.slice(2)) {
  const html = readFileSync(reportPath, "utf8");
  const name = html.match(/import "#pages\/(.+?)\.js"/)?.[1];
  const data = html.match(/id="data" type="application\/json">([^<]*)/)?.[1];
  if (!name || !data) throw new Error(`${reportPath} is not a report of corral`);
  const values: Record<string, string> = {
    name,
    data,
    body: readSource(`pages/${name}.html`),
    style: ["style", name]
      .flatMap((stem) => globSync(`pages/${stem}.css`, { cwd: PACKAGE_DIRECTORY }))
      .map(readSource)
      .join(""),
    import_map: createImportMap(),
  };
  const template = readSource("pages/report.html");
  writeFileSync(
    reportPath,
    template.replace(/\{\{(\w+)\}\}/g, (_, key) => values[key]),
  );
}
