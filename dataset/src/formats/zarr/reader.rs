//! Finds the groups and arrays of a store by path, and follows hdmf-zarr's links.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::array::ZarrArray;
use super::coverage::MissingChunks;
use super::metadata::Node;
use super::samples::open_samples;
use super::store::ZarrStore;
use crate::formats::candidate::Candidate;
use crate::formats::hierarchy::Hierarchy;
use crate::stream::Stream;

/// Ends a cycle of links.
const MAX_LINK_DEPTH: u32 = 8;
/// The `source` of a link within its own store.
const OWN_STORE: &str = ".";

/// An entry of a group's `zarr_link` attribute.
#[derive(Deserialize)]
struct Link {
    name: String,
    /// The target's store, relative to the root of the link's store.
    source: String,
    path: String,
}

pub struct ZarrReader<'a> {
    file: &'a Candidate<'a>,
    /// The root of each store that has been opened, by its path.
    roots: RefCell<HashMap<PathBuf, Node>>,
}

impl<'a> ZarrReader<'a> {
    /// Fails if the attributes of the root are corrupt, since they identify the layout.
    pub fn open(file: &'a Candidate<'a>) -> Result<Self> {
        let reader = Self {
            file,
            roots: RefCell::default(),
        };
        reader.read_attributes("")?;
        Ok(reader)
    }

    fn open_root(&self, path: &Path) -> Result<Node> {
        let mut roots = self.roots.borrow_mut();
        if !roots.contains_key(path) {
            let root = Node::new_root(ZarrStore::open(self.file, path)?);
            roots.insert(path.to_owned(), root);
        }
        Ok(roots[path].clone())
    }

    pub fn find_node(&self, path: &str) -> Result<Node> {
        self.find_descendant(self.open_root(self.file.path)?, path, MAX_LINK_DEPTH)
    }

    fn find_descendant(&self, mut node: Node, path: &str, link_depth: u32) -> Result<Node> {
        for name in path.split('/').filter(|name| !name.is_empty()) {
            if let Some(child) = node.find_child(name) {
                node = child;
                continue;
            }
            let link = read_links(&node)?
                .into_iter()
                .find(|link| link.name == name)
                .with_context(|| format!("{path} is missing"))?;
            ensure!(link_depth > 0, "the links to {path} form a cycle");
            let store_path = join_lexically(&node.store.root, &link.source);
            node = self
                .open_root(&store_path)
                .and_then(|root| self.find_descendant(root, &link.path, link_depth - 1))
                .with_context(|| format!("{name} is a link into {}", store_path.display()))?;
        }
        Ok(node)
    }

    pub fn read_attributes(&self, path: &str) -> Result<Value> {
        self.find_node(path)?.read_attributes()
    }

    pub fn open_array(&self, path: &str) -> Result<ZarrArray> {
        ZarrArray::open(self.find_node(path)?)
    }

    /// Returns the path of each group and array once, with whether it is known to be an array.
    pub fn list_nodes(&self) -> Result<Vec<(String, bool)>> {
        let mut nodes = Vec::new();
        let mut visited = HashSet::new();
        let mut pending = vec![String::new()];
        while let Some(path) = pending.pop() {
            let Ok(node) = self.find_node(&path) else {
                nodes.push((path, false));
                continue;
            };
            if !visited.insert((node.store.root.clone(), node.prefix.clone())) {
                continue;
            }
            let is_group = matches!(node.read_array_metadata(), Ok(None));
            if is_group {
                let mut names = node.list_child_names();
                let links = read_links(&node)?.into_iter();
                let external_links = links.filter(|link| link.source != OWN_STORE);
                names.extend(external_links.map(|link| link.name));
                pending.extend(names.iter().rev().map(|name| format!("{path}/{name}")));
            }
            nodes.push((path, !is_group));
        }
        Ok(nodes)
    }
}

fn read_links(group: &Node) -> Result<Vec<Link>> {
    let Some(links) = group
        .read_attributes()?
        .get_mut("zarr_link")
        .map(Value::take)
    else {
        return Ok(Vec::new());
    };
    serde_json::from_value(links).with_context(|| format!("/{} has invalid links", group.prefix))
}

/// Joins the paths, and resolves `..` without following symbolic links, as hdmf-zarr does.
fn join_lexically(base: &Path, relative_path: &str) -> PathBuf {
    let mut path = base.to_owned();
    for component in Path::new(relative_path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = path.pop(),
            _ => path.push(component),
        }
    }
    path
}

impl Hierarchy for ZarrReader<'_> {
    fn list_groups(&self) -> Result<Vec<String>> {
        let nodes = self.list_nodes()?.into_iter();
        let groups = nodes.filter(|(_, is_array)| !is_array);
        Ok(groups.map(|(path, _)| path).collect())
    }

    fn contains(&self, path: &str) -> bool {
        let (parent_path, name) = path.rsplit_once('/').unwrap_or(("", path));
        self.find_node(parent_path).is_ok_and(|parent| {
            parent.find_child(name).is_some()
                || read_links(&parent).is_ok_and(|links| links.iter().any(|link| link.name == name))
        })
    }

    fn read_string_attribute(&self, path: &str, name: &str) -> Result<String> {
        let attributes = self.read_attributes(path)?;
        Ok(attributes[name].as_str().unwrap_or("").trim().to_owned())
    }

    fn read_number_attribute(&self, path: &str, name: &str) -> Result<Option<f64>> {
        Ok(self.read_attributes(path)?[name].as_f64())
    }

    fn read_shape(&self, path: &str) -> Result<Vec<u64>> {
        let metadata = self.find_node(path)?.read_array_metadata()?;
        Vec::deserialize(&metadata.unwrap_or_default()["shape"])
            .with_context(|| format!("{path} has no valid shape"))
    }

    fn read_numbers(&self, path: &str) -> Result<Vec<f64>> {
        self.open_array(path)
            .and_then(|array| array.read_numbers())
            .with_context(|| format!("cannot read {path}"))
    }

    fn read_strings(&self, path: &str) -> Result<Vec<String>> {
        self.open_array(path)
            .and_then(|array| array.read_strings())
            .with_context(|| format!("cannot read {path}"))
    }

    fn open_samples(&self, path: &str) -> Result<Stream> {
        let array = self.open_array(path)?;
        open_samples(array, 0, MissingChunks::AreUnwritten, self.file.options)
    }
}
