//! The keywords of the Python package's functions, which are derived from the commands' flags.
//!
//! The test in `generate.rs` writes the functions to `python/corral/_commands.py`.

#[cfg(test)]
mod generate;
mod rewrite;
mod schemas;
mod value_types;

pub use rewrite::rewrite_flags;
pub(crate) use schemas::find_schema;
pub use value_types::list_value_types;
