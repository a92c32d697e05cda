//! Assembles HTML pages from the files in `pages/`, which are embedded in the executable.
//!
//! A page's scripts are ES modules. Its import map holds each one that it needs, as a data URL.

use std::collections::btree_map::{BTreeMap, Entry};

use serde_json::{Value, json};

use crate::encoding::encode_base64;

/// The path and contents of each file in `pages/`. `build.rs` writes the list.
const PAGE_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/page_files.rs"));
const D3_BUNDLE: &str = include_str!("../libraries/d3.min.js");

/// The limit on a report's data. With the scripts, the file stays below 20 MB.
pub const MAX_DATA_BYTES: usize = 19_300_000;

/// One job's report: the stem of its `.html` and `.js` files, and of an optional `.css` file.
pub struct ReportTemplate(&'static str);

pub const NETWORKS_REPORT: ReportTemplate = ReportTemplate("networks");
pub const FMRI_REPORT: ReportTemplate = ReportTemplate("fmri");
pub const SEISMIC_REPORT: ReportTemplate = ReportTemplate("seismic");
pub const STATES_REPORT: ReportTemplate = ReportTemplate("states");
pub const STUDY_REPORT: ReportTemplate = ReportTemplate("study");

impl ReportTemplate {
    /// Returns a complete report in which `data` is embedded as JSON.
    pub fn render(&self, data: &Value) -> String {
        let body = get_page_file(&format!("pages/{}.html", self.0));
        let html = get_page_file("pages/report.html").replace("{{body}}", body);
        // Without `<`, no string in the data can close its script element.
        let json = data.to_string().replace('<', "\\u003c");
        // The data is inserted last, so that a placeholder inside it is not expanded.
        insert_style_and_scripts(&html, self.0).replacen("{{data}}", &json, 1)
    }
}

/// Returns the page that `--web` serves.
pub fn render_live_page() -> String {
    insert_style_and_scripts(get_page_file("pages/live.html"), "live")
}

fn find_page_file(path: &str) -> Option<&'static str> {
    let (_, contents) = PAGE_FILES.iter().find(|(known, _)| *known == path)?;
    Some(contents)
}

fn get_page_file(path: &str) -> &'static str {
    find_page_file(path).unwrap_or_else(|| panic!("{path} is not embedded"))
}

fn insert_style_and_scripts(html: &str, page_name: &str) -> String {
    let page_style = find_page_file(&format!("pages/{page_name}.css")).unwrap_or_default();
    let style = [get_page_file("pages/style.css"), page_style].concat();
    html.replace("{{style}}", &style)
        .replace("{{name}}", page_name)
        .replace("{{import_map}}", &create_import_map(page_name))
}

/// Returns an import map of d3, the page's module, and the modules that it imports at any depth.
fn create_import_map(page_name: &str) -> String {
    let mut imports = BTreeMap::from([("#d3".to_owned(), encode_module("d3.js", D3_BUNDLE))]);
    let entry_path = format!("pages/{page_name}.js");
    let mut pending_paths = vec![entry_path.as_str()];
    while let Some(path) = pending_paths.pop() {
        if let Entry::Vacant(entry) = imports.entry(format!("#{path}")) {
            let source = get_page_file(path);
            entry.insert(encode_module(path, source));
            pending_paths.extend(list_imported_paths(source));
        }
    }
    json!({ "imports": imports }).to_string()
}

/// Returns the path in each `"#pages/..."` specifier of `source`.
fn list_imported_paths(source: &str) -> impl Iterator<Item = &str> {
    let strings = source.split("\"#").skip(1);
    strings
        .filter_map(|remainder| remainder.split('"').next())
        .filter(|path| path.starts_with("pages/"))
}

/// Returns a data URL of `source`. Stack traces name it as `path`.
fn encode_module(path: &str, source: &str) -> String {
    let text = format!("{source}\n//# sourceURL={path}");
    format!(
        "data:text/javascript;base64,{}",
        encode_base64(text.as_bytes())
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_placeholders_in_the_data_are_embedded_unchanged() {
        let data = json!({ "title": "</script><img> {{style}} {{import_map}} {{data}}" });
        let html = SEISMIC_REPORT.render(&data);
        let (_, remainder) = html.split_once(r#"type="application/json">"#).unwrap();
        let (embedded, _) = remainder.split_once('<').unwrap();
        assert_eq!(serde_json::from_str::<Value>(embedded).unwrap(), data);
    }

    #[test]
    fn every_placeholder_is_replaced() {
        let reports = [
            NETWORKS_REPORT,
            FMRI_REPORT,
            SEISMIC_REPORT,
            STATES_REPORT,
            STUDY_REPORT,
        ];
        let pages = reports.iter().map(|template| template.render(&Value::Null));
        for html in pages.chain([render_live_page()]) {
            assert_eq!(html.find("{{"), None);
        }
    }

    #[test]
    fn import_map_holds_only_the_modules_that_the_page_needs() {
        let import_map = create_import_map("seismic");
        assert!(import_map.contains("#pages/report.js"));
        assert!(!import_map.contains("#pages/live.js"));
    }
}
