//! Finds the files that an HDF5 file links to, so that they are copied with it.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use corral_common::bail_usage;
use hdf5_reader::messages::link::LinkTarget;

use super::object::OpenFile;
use super::tree::{FileTree, get_relative_link_path, list_link_paths};
use crate::file_opener::FileOpener;
use crate::file_system::{FileSystem, check_file_count};

/// A file that an external link names.
pub struct LinkedFile {
    pub source: PathBuf,
    /// Relative to the directory of the first file.
    pub relative_path: PathBuf,
}

/// Lists the existing files that `path` links to, directly or through others. A file that is not
/// HDF5, or is too corrupt to list, has none.
pub fn list_linked_files(path: &Path, file_system: &dyn FileSystem) -> Result<Vec<LinkedFile>> {
    let mut files = Vec::new();
    let mut pending = vec![(path.to_owned(), PathBuf::new())];
    let mut visited = HashSet::from([path.to_owned()]);
    while let Some((referrer, relative_referrer)) = pending.pop() {
        for filename in list_link_filenames(&referrer, file_system).unwrap_or_default() {
            let mut paths = list_link_paths(&referrer, &filename)?.into_iter();
            let Some(source) = paths.find(|path| file_system.read_identity(path).is_ok()) else {
                continue;
            };
            if !visited.insert(source.clone()) {
                continue;
            }
            check_file_count(visited.len())?;
            let mut relative_path = relative_referrer
                .parent()
                .unwrap_or(Path::new(""))
                .to_owned();
            for component in get_relative_link_path(&filename).components() {
                match component {
                    Component::Normal(name) => relative_path.push(name),
                    // The contents of a file must not direct a copy out of its destination.
                    Component::ParentDir if !relative_path.pop() => bail_usage!(
                        "{} links to {filename}, whose copy would be outside the destination's directory\n  \
                         help: copy each of the files with --no-companions",
                        referrer.display()
                    ),
                    _ => {}
                }
            }
            pending.push((source.clone(), relative_path.clone()));
            files.push(LinkedFile {
                source,
                relative_path,
            });
        }
    }
    Ok(files)
}

/// Returns the file names in the external links of one file.
fn list_link_filenames(path: &Path, file_system: &dyn FileSystem) -> Result<Vec<String>> {
    let source = FileOpener::new(file_system).open_stored_file(path)?.source;
    let tree = FileTree::new(OpenFile::open(path, source)?, |_| {
        bail!("links are not followed")
    });
    let mut filenames = Vec::new();
    tree.visit_members(|member| {
        if let LinkTarget::External { filename, .. } = member.target {
            filenames.push(filename.clone());
        }
    })?;
    Ok(filenames)
}
