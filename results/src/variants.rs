//! Finds the subdirectories of a run that was given several values of one parameter.

use std::path::{Component, Path};

use anyhow::{Result, ensure};
use corral_common::{MANIFEST_FILE_NAME, RunState, read_manifest};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct VariantsHeader {
    state: RunState,
    #[serde(default)]
    variants: Vec<VariantRecord>,
}

/// An element of `variants` in `run.json`.
#[derive(Clone, Deserialize)]
pub struct VariantRecord {
    /// The name of the variant's subdirectory.
    pub directory: String,
    /// The parameter in which the variants differ, such as `dt_s`.
    pub parameter: String,
    /// Its value in this variant.
    pub value: Value,
}

/// Returns the names of the subdirectories that hold the variants of the run in `directory`. There
/// are none if the run has no variants, or is not done.
pub fn list_variant_directories(directory: &Path) -> Result<Vec<String>> {
    let variants = read_variants(directory)?.into_iter();
    Ok(variants.map(|variant| variant.directory).collect())
}

/// Returns the variants whose subdirectories [`list_variant_directories`] names.
pub(crate) fn read_variants(directory: &Path) -> Result<Vec<VariantRecord>> {
    let header: VariantsHeader = read_manifest(directory)?;
    if header.state != RunState::Done {
        return Ok(Vec::new());
    }
    for variant in &header.variants {
        let components: Vec<_> = Path::new(&variant.directory).components().collect();
        ensure!(
            matches!(components[..], [Component::Normal(_)]),
            "{} is damaged: the variant {:?} is not the name of a subdirectory",
            directory.join(MANIFEST_FILE_NAME).display(),
            variant.directory
        );
    }
    Ok(header.variants)
}
