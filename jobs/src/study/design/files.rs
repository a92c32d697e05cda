//! Checks that every file in the manifest exists.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use corral_common::{bail_usage, format_count};
use corral_dataset::{FileSystem, SitePath};
use rayon::prelude::*;

use super::row_setting::RowSetting;
use super::rows::StudyDesign;

/// Fails with a list of all the files that cannot be found.
pub fn check_files_exist(design: &StudyDesign, stores: &dyn FileSystem) -> Result<()> {
    let mut files = Vec::new();
    for row in &design.rows {
        let sidecar_paths = row.settings.iter().filter_map(RowSetting::get_file_path);
        let paths = [row.path.as_path()].into_iter().chain(sidecar_paths);
        files.extend(paths.map(|path| (row.line_number, path)));
    }
    let mut seen_paths = HashSet::new();
    files.retain(|&(_, path)| seen_paths.insert(path));
    let lines: Vec<String> = files
        .par_iter()
        .filter_map(|&(line_number, path)| {
            let problem = describe_missing_file(path, stores)?;
            Some(format!("  line {line_number}: {problem}"))
        })
        .collect();
    if !lines.is_empty() {
        bail_usage!(
            "{} names {} that cannot be found:\n{}\n  \
             help: paths are relative to the manifest's directory",
            design.path.display(),
            format_count(lines.len() as u64, "file"),
            lines.join("\n")
        );
    }
    Ok(())
}

/// Returns `None` if `path` exists.
fn describe_missing_file(path: &Path, stores: &dyn FileSystem) -> Option<String> {
    let name = path.display();
    if SitePath::parse(path).is_some() {
        if let Ok(Some(_)) = stores.list_directory(path) {
            return None;
        }
        let error = stores.read_identity(path).err()?;
        return Some(format!("{name} ({})", error.to_string().lines().next()?));
    }
    match path.try_exists() {
        Ok(true) => None,
        Ok(false) if let Some(similar_name) = find_similar_name(path) => {
            Some(format!("{name} (its directory has {similar_name})"))
        }
        Ok(false) => Some(name.to_string()),
        Err(error) => Some(format!("{name} ({error})")),
    }
}

/// Finds a file whose name differs from that of `path` only in letter case or by an extension.
fn find_similar_name(path: &Path) -> Option<String> {
    let missing_name = path.file_name()?;
    let entries = path.parent()?.read_dir().ok()?.flatten();
    let similar_names = entries.map(|entry| entry.file_name()).filter(|name| {
        let stem = Path::new(name).file_stem().unwrap_or_default();
        name.eq_ignore_ascii_case(missing_name) || stem.eq_ignore_ascii_case(missing_name)
    });
    Some(similar_names.min()?.display().to_string())
}
