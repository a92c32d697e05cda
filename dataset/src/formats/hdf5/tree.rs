//! Resolves paths in an HDF5 file, through soft links and through external links to other files.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hdf5_reader::messages::link::LinkTarget;

use super::object::{Group, Object, OpenFile, UnreadableDatasetError};
use crate::file_system::check_file_count;
use crate::site_path::SitePath;
use crate::storage::ReadAt;

const MAX_GROUPS: usize = 100_000;
/// The most soft and external links that one path may lead through, as in the HDF5 library.
const MAX_LINKS_PER_PATH: u32 = 16;

type OpenSourceFn<'a> = dyn Fn(&Path) -> Result<Arc<dyn ReadAt>> + 'a;

/// A file, and the linked files that have been opened so far.
pub struct FileTree<'a> {
    pub root: Rc<OpenFile>,
    open_source: Box<OpenSourceFn<'a>>,
    files_by_path: RefCell<HashMap<PathBuf, Rc<OpenFile>>>,
}

/// A link of a group, and the result of following it.
pub struct Member<'a> {
    pub path: String,
    pub target: &'a LinkTarget,
    pub object: Result<Object>,
}

impl Member<'_> {
    /// Returns whether the link leads to no object. A dataset that corral cannot read is an object.
    pub fn is_broken_link(&self) -> bool {
        matches!(&self.object, Err(error) if !error.is::<UnreadableDatasetError>())
    }

    /// Returns whether this is a soft link to an object, which then has another path too.
    pub fn is_alias(&self) -> bool {
        matches!(self.target, LinkTarget::Soft { .. }) && !self.is_broken_link()
    }
}

impl<'a> FileTree<'a> {
    /// `open_source` opens each linked file.
    pub fn new(
        root: Rc<OpenFile>,
        open_source: impl Fn(&Path) -> Result<Arc<dyn ReadAt>> + 'a,
    ) -> Self {
        Self {
            files_by_path: RefCell::new(HashMap::from([(root.path.clone(), root.clone())])),
            root,
            open_source: Box::new(open_source),
        }
    }

    /// Returns `None` if no link has this path, and fails if one leads nowhere.
    pub fn find_object(&self, path: &str) -> Result<Option<Object>> {
        self.resolve_path(&self.root.open_root_group()?, path, &mut 0)
    }

    /// Calls `visit` for each link of each group. A group with several paths is entered once, by a
    /// path without soft links if it has one.
    pub fn visit_members(&self, mut visit: impl FnMut(Member)) -> Result<()> {
        let mut pending = vec![(String::new(), self.root.open_root_group()?)];
        let mut pending_aliases = Vec::new();
        let mut visited_groups = HashSet::new();
        while let Some((group_path, group)) = pending.pop().or_else(|| pending_aliases.pop()) {
            if !visited_groups.insert((Rc::as_ptr(&group.file), group.address())) {
                continue;
            }
            ensure!(
                visited_groups.len() <= MAX_GROUPS,
                "it has over 100,000 groups"
            );
            let first_subgroup = pending.len();
            for (name, target) in &*group.list_links()? {
                let path = format!("{group_path}/{name}");
                let object = self.follow_link(&group, name, target, &mut 0);
                match (&object, target) {
                    (Ok(Object::Group(subgroup)), LinkTarget::Soft { .. }) => {
                        pending_aliases.push((path.clone(), subgroup.clone()));
                    }
                    (Ok(Object::Group(subgroup)), _) => {
                        pending.push((path.clone(), subgroup.clone()));
                    }
                    _ => {}
                }
                visit(Member {
                    path,
                    target,
                    object,
                });
            }
            pending[first_subgroup..].reverse();
        }
        Ok(())
    }

    fn resolve_path(
        &self,
        base: &Group,
        path: &str,
        link_count: &mut u32,
    ) -> Result<Option<Object>> {
        let mut object = Object::Group(if path.starts_with('/') {
            base.file.open_root_group()?
        } else {
            base.clone()
        });
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let Object::Group(group) = object else {
                return Ok(None);
            };
            let links = group.list_links()?;
            let Some(target) = links.get(name) else {
                return Ok(None);
            };
            object = self.follow_link(&group, name, target, link_count)?;
        }
        Ok(Some(object))
    }

    fn follow_link(
        &self,
        group: &Group,
        name: &str,
        target: &LinkTarget,
        link_count: &mut u32,
    ) -> Result<Object> {
        let (base, path) = match target {
            LinkTarget::Hard { address } => return group.open_child(name, *address),
            LinkTarget::Soft { path } => (group.clone(), path),
            LinkTarget::External { filename, path } => {
                let file = self.open_linked_file(&group.file.path, filename);
                let file = file.with_context(|| format!("{name} links to the file {filename}"))?;
                (file.open_root_group()?, path)
            }
        };
        *link_count += 1;
        ensure!(
            *link_count <= MAX_LINKS_PER_PATH,
            "{name} leads through more than {MAX_LINKS_PER_PATH} links, so they may form a cycle"
        );
        self.resolve_path(&base, path, link_count)?
            .with_context(|| {
                let file_path = base.file.path.display();
                format!("{name} links to {path}, which {file_path} does not have")
            })
    }

    fn open_linked_file(&self, referrer: &Path, filename: &str) -> Result<Rc<OpenFile>> {
        let mut result = Err(anyhow::anyhow!("its file name is empty"));
        for path in list_link_paths(referrer, filename)? {
            if let Some(file) = self.files_by_path.borrow().get(&path) {
                return Ok(file.clone());
            }
            check_file_count(self.files_by_path.borrow().len() + 1)?;
            result = (self.open_source)(&path).and_then(|source| OpenFile::open(&path, source));
            if let Ok(file) = &result {
                self.files_by_path.borrow_mut().insert(path, file.clone());
                break;
            }
        }
        result
    }
}

/// Returns the path of a linked file relative to the directory of the file that links to it. The
/// HDF5 library also looks there for the last component of an absolute path.
pub fn get_relative_link_path(filename: &str) -> PathBuf {
    let mut names = filename.split(['/', '\\']);
    let is_absolute = names
        .clone()
        .next()
        .is_some_and(|first| first.is_empty() || first.ends_with(':'));
    if is_absolute {
        names.next_back().into_iter().collect()
    } else {
        names.filter(|name| !name.is_empty()).collect()
    }
}

/// Returns the paths at which the file `filename` is searched, in order. The links of a file at a
/// store lead only to files below that store's root.
pub fn list_link_paths(referrer: &Path, filename: &str) -> Result<Vec<PathBuf>> {
    let is_at_store = SitePath::parse(referrer).is_some();
    let mut paths = Vec::new();
    if !is_at_store && Path::new(filename).is_absolute() {
        paths.push(PathBuf::from(filename));
    }
    let mut path = referrer.parent().unwrap_or(referrer).to_owned();
    for component in get_relative_link_path(filename).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir if is_at_store && path.components().count() == 1 => {
                bail!("{filename} leads outside the directory that its store serves")
            }
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
    }
    paths.push(path);
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_of_a_file_at_a_store_stay_below_its_root() {
        let list_paths = |filename| list_link_paths(Path::new("lab:/day/a.h5"), filename);
        for (filename, expected) in [
            ("raw/b.h5", "lab:/day/raw/b.h5"),
            ("../b.h5", "lab:/b.h5"),
            ("/data/b.h5", "lab:/day/b.h5"),
            ("C:\\data\\b.h5", "lab:/day/b.h5"),
            ("other:/b.h5", "lab:/day/b.h5"),
        ] {
            assert_eq!(list_paths(filename).unwrap(), [Path::new(expected)]);
        }
        assert!(list_paths("../../b.h5").is_err());
    }
}
