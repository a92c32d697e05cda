//! The names of a store's metadata files.

pub const V2_ARRAY_FILE: &str = ".zarray";
pub const V2_GROUP_FILE: &str = ".zgroup";
pub const V2_ATTRIBUTES_FILE: &str = ".zattrs";
pub const V3_FILE: &str = "zarr.json";
/// A directory with one of these files is a group or an array.
pub const NODE_FILES: [&str; 3] = [V3_FILE, V2_ARRAY_FILE, V2_GROUP_FILE];

/// Returns whether a directory with these entry `names` is a Zarr group or array.
pub fn is_zarr_directory(names: &[String]) -> bool {
    names.iter().any(|name| NODE_FILES.contains(&name.as_str()))
}
