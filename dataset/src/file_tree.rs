//! Lists the files below a directory that is one input, as a Zarr store is.

use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Ends the search of a tree whose symbolic links form a cycle.
const MAX_DEPTH: usize = 32;
const MAX_ENTRIES: usize = 10_000_000;
/// Other hidden files are not part of the input: file managers and copy tools create them.
const HIDDEN_METADATA_FILES: [&str; 4] = [".zarray", ".zattrs", ".zgroup", ".zmetadata"];
/// Marks the output directory of a run, which is not part of the input that contains it.
const RUN_STATE_DIRECTORY: &str = ".corral";

/// Returns the entry names of a local directory, or `None` if `path` is not a directory.
pub fn list_local_directory(path: &Path) -> Result<Option<Vec<String>>> {
    if !path.is_dir() {
        return Ok(None);
    }
    let entries = path
        .read_dir()
        .with_context(|| format!("cannot open {}", path.display()))?;
    let names = entries
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    Ok(Some(names.collect()))
}

/// Returns the sorted paths of the files below `root`, relative to it and with `/` as separator.
/// `list_directory` is that of a file system.
pub fn list_tree_files(
    root: &Path,
    list_directory: impl Fn(&Path) -> Result<Option<Vec<String>>>,
) -> Result<Vec<String>> {
    let mut files = Vec::new();
    let mut entry_count = 0;
    let root_names = list_directory(root)?.unwrap_or_default();
    let mut pending = vec![(String::new(), root_names)];
    while let Some((prefix, names)) = pending.pop() {
        entry_count += names.len();
        ensure!(
            entry_count <= MAX_ENTRIES && prefix.matches('/').count() <= MAX_DEPTH,
            "{} has over 10,000,000 entries, or over {MAX_DEPTH} levels of directories",
            root.display()
        );
        for name in names {
            if name.starts_with('.') && !HIDDEN_METADATA_FILES.contains(&name.as_str()) {
                continue;
            }
            let path = format!("{prefix}{name}");
            match list_directory(&root.join(&path))? {
                Some(names) if names.iter().any(|name| name == RUN_STATE_DIRECTORY) => {}
                Some(names) => pending.push((path + "/", names)),
                None => files.push(path),
            }
        }
    }
    files.sort();
    Ok(files)
}
