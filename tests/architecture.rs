//! Checks the dependency rules in `docs/architecture.md`: between crates, and between files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use syn::visit::Visit;
use walkdir::WalkDir;

/// Each crate, without the prefix `corral-`, and those that it may depend on besides `common`.
const ALLOWED_DEPENDENCIES: &[(&str, &str)] = &[
    ("corral", "api"),
    ("python", "api"),
    (
        "api",
        "jobs report coordinator agent store pools results proto dataset measures correlator \
         fmri network seismic signal spikes simd system",
    ),
    (
        "report",
        "results dataset fmri network seismic signal spikes simd system coordinator proto",
    ),
    (
        "jobs",
        "coordinator agent store proto results dataset measures correlator \
         activity fmri kmeans network seismic signal spectral spikes simd system",
    ),
    ("coordinator", "pools store proto dataset system"),
    ("agent", "pools store proto dataset system"),
    ("store", "proto dataset system"),
    ("pools", "proto system"),
    ("results", "dataset network system"),
    ("proto", "simd system"),
    ("dataset", "system"),
    ("measures", "correlator signal spectral spikes simd"),
    ("correlator", "simd"),
    ("activity", ""),
    ("fmri", "simd"),
    ("kmeans", "simd"),
    ("network", "simd"),
    ("seismic", "simd"),
    ("signal", "simd"),
    ("spectral", "simd"),
    ("spikes", "simd"),
    ("simd", ""),
    ("system", ""),
    ("common", ""),
];

/// Returns the workspace's packages, as `cargo metadata` describes them.
fn list_packages() -> Vec<Value> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    metadata["packages"].as_array().unwrap().clone()
}

fn get_short_name(package: &Value) -> &str {
    package["name"]
        .as_str()
        .unwrap()
        .trim_start_matches("corral-")
}

#[test]
fn crates_depend_only_on_allowed_crates() {
    let allowed = BTreeMap::from_iter(ALLOWED_DEPENDENCIES.iter().copied());
    let packages = list_packages();
    let names = BTreeSet::from_iter(packages.iter().map(get_short_name));
    assert_eq!(names, allowed.keys().copied().collect());

    let mut violations = Vec::new();
    for package in &packages {
        let name = get_short_name(package);
        for dependency in package["dependencies"].as_array().unwrap() {
            let target = get_short_name(dependency);
            let is_checked = dependency["path"].is_string() && dependency["kind"] != "dev";
            let is_allowed =
                target == "common" || allowed[name].split(' ').any(|name| name == target);
            if is_checked && !is_allowed {
                violations.push(format!("{name} -> {target}"));
            }
        }
    }
    assert_eq!(violations, [""; 0]);
}

/// The segments of a Rust path, such as `["crate", "pipeline", "Stage"]`.
type Segments = Vec<String>;

/// The paths in one source file, outside its test module.
#[derive(Default)]
struct FilePaths {
    /// Paths that the file imports privately or names in its code.
    used: Vec<Segments>,
    /// Every imported or re-exported path. Other files may name these through this file.
    imported: Vec<Segments>,
}

impl Visit<'_> for FilePaths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let paths = flatten_use_tree(&item.tree);
        if matches!(item.vis, syn::Visibility::Inherited) {
            self.used.extend_from_slice(&paths);
        }
        self.imported.extend(paths);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            syn::visit::visit_item_mod(self, item);
        }
    }

    /// Skips the path in `pub(super)`.
    fn visit_visibility(&mut self, _visibility: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            let segments = path.segments.iter();
            self.used
                .push(segments.map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

fn flatten_use_tree(tree: &syn::UseTree) -> Vec<Segments> {
    match tree {
        syn::UseTree::Path(path) => flatten_use_tree(&path.tree)
            .into_iter()
            .map(|rest| [vec![path.ident.to_string()], rest].concat())
            .collect(),
        syn::UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        syn::UseTree::Rename(rename) => vec![vec![rename.ident.to_string()]],
        syn::UseTree::Glob(_) => vec![Vec::new()],
        syn::UseTree::Group(group) => group.items.iter().flat_map(flatten_use_tree).collect(),
    }
}

/// A crate's files, by module path. The root's module path is empty.
struct ModuleTree(BTreeMap<Segments, FilePaths>);

impl ModuleTree {
    fn parse(source_directory: &Path) -> Self {
        let mut modules = BTreeMap::new();
        for entry in WalkDir::new(source_directory) {
            let path = entry.unwrap().into_path();
            if path.extension() != Some("rs".as_ref()) || path.ends_with("tests.rs") {
                continue;
            }
            let relative_path = path
                .strip_prefix(source_directory)
                .unwrap()
                .with_extension("");
            let mut module: Segments = relative_path
                .iter()
                .map(|name| name.to_str().unwrap().to_owned())
                .collect();
            module.pop_if(|name| ["mod", "lib", "main"].contains(&name.as_str()));
            let syntax = syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap();
            let paths: &mut FilePaths = modules.entry(module).or_default();
            paths.visit_file(&syntax);
        }
        Self(modules)
    }

    fn find_child(&self, module: &Segments, name: &str) -> Option<Segments> {
        let child = [module.as_slice(), &[name.to_owned()]].concat();
        self.0.contains_key(&child).then_some(child)
    }

    /// Returns the module that defines `path` as written in `module`, following re-exports.
    /// Returns `None` for a path that starts in another crate.
    fn resolve_path(&self, module: &Segments, path: &[String]) -> Option<Segments> {
        let mut current = module.clone();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => current.clear(),
                "self" => {}
                "super" => _ = current.pop(),
                name if let Some(child) = self.find_child(&current, name) => current = child,
                _ if index == 0 => return None,
                _ => {
                    let imports = &self.0.get(&current)?.imported;
                    return match imports.iter().find(|import| import.last() == Some(segment)) {
                        Some(import) if current != *module => self.resolve_path(&current, import),
                        _ => Some(current),
                    };
                }
            }
        }
        Some(current)
    }

    /// Returns the modules that are part of an import cycle, or lead to one.
    fn find_cyclic_modules(&self) -> Vec<String> {
        let mut graph: BTreeMap<&Segments, BTreeSet<Segments>> = BTreeMap::new();
        for (module, paths) in &self.0 {
            let targets = paths
                .used
                .iter()
                .filter_map(|path| self.resolve_path(module, path));
            graph.insert(module, targets.filter(|target| target != module).collect());
        }
        // Remove the modules that import none of the remaining ones, until none can be removed.
        while let Some((&leaf, _)) = graph
            .iter()
            .find(|(_, targets)| !targets.iter().any(|target| graph.contains_key(target)))
        {
            graph.remove(leaf);
        }
        graph.keys().map(|module| module.join("::")).collect()
    }
}

#[test]
fn no_files_import_each_other_in_a_cycle() {
    for package in list_packages() {
        let root_file = PathBuf::from(package["targets"][0]["src_path"].as_str().unwrap());
        let tree = ModuleTree::parse(root_file.parent().unwrap());
        assert_eq!(
            tree.find_cyclic_modules(),
            [""; 0],
            "in {}",
            package["name"]
        );
    }
}

#[test]
fn cycle_through_a_re_export_is_detected() {
    let directory = tempfile::tempdir().unwrap();
    for (name, source) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A;"),
        ("a.rs", "pub struct A(crate::b::B);"),
        ("b.rs", "use crate::{A, c::C}; pub struct B(Box<A>, C);"),
        ("c.rs", "pub struct C;"),
    ] {
        fs::write(directory.path().join(name), source).unwrap();
    }
    let tree = ModuleTree::parse(directory.path());
    assert_eq!(tree.find_cyclic_modules(), ["a", "b"]);
}
