//! Publishes a set of verified staged files, in steps that can all be repeated.

use std::path::Path;

use anyhow::{Context, Result};
use corral_dataset::{FileSystem, StripeManifest};
use serde::{Deserialize, Serialize};

use crate::{StagedFileOperation, StagedFileSpec, StoreRegistry};

/// What remains to be done once a job's staged files have been finalised and verified.
#[derive(Default, Serialize, Deserialize)]
pub struct StagedPublication {
    /// The files to rename, in order.
    pub files: Vec<StagedFileSpec>,
    /// The manifests to write afterwards. Their stripes are among `files`. Their sizes, and their
    /// stripes' identities, are ignored: renaming a file changes its identity.
    pub stripe_manifests: Vec<(StagedFileSpec, StripeManifest)>,
}

impl StagedPublication {
    /// Gives every file its final name, and writes the manifests. This is idempotent.
    pub fn publish_files(&self, stores: &StoreRegistry) -> Result<()> {
        for spec in &self.files {
            let file = stores.open_staged_file(spec.clone())?;
            file.apply_operation(StagedFileOperation::Publish)?;
        }
        for (spec, manifest) in &self.stripe_manifests {
            self.publish_manifest(spec, manifest.clone(), stores)?;
        }
        Ok(())
    }

    fn publish_manifest(
        &self,
        spec: &StagedFileSpec,
        mut manifest: StripeManifest,
        stores: &StoreRegistry,
    ) -> Result<()> {
        let directory = spec.path.parent().unwrap_or(Path::new(""));
        for stripe in &mut manifest.stripes {
            let file = self
                .files
                .iter()
                .find(|file| file.path == stripe.file || file.path == directory.join(&stripe.file))
                .with_context(|| format!("the stripe {} is not staged", stripe.file.display()))?;
            stripe.identity_digest = Some(stores.read_identity(&file.path)?.digest());
        }
        let json = serde_json::to_string_pretty(&manifest)? + "\n";
        let all_bytes = 0..json.len() as u64;
        let file = stores.open_staged_file(StagedFileSpec {
            size_bytes: all_bytes.end,
            ..spec.clone()
        })?;
        file.apply_operation(StagedFileOperation::Create)?;
        file.write_ranges(&[all_bytes], json.as_bytes())?;
        let crc = file.apply_operation(StagedFileOperation::Finalize)?;
        let is_published = stores.compute_checksum(&spec.path).ok() == Some(crc);
        file.apply_operation(if is_published {
            StagedFileOperation::Discard
        } else {
            StagedFileOperation::Publish
        })?;
        Ok(())
    }
}
