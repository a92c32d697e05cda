//! The JSON manifest that takes the place of a striped file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_common::format_thousands;
use serde::{Deserialize, Serialize};

use super::striped_file::StripedFile;
use super::striping::Striping;
use crate::file_system::{FileSystem, LocalFileSystem};
use crate::fingerprint::FileIdentity;
use crate::site_path::resolve_sibling;
use crate::storage::ReadAt;

const MANIFEST_VERSION: u32 = 1;
/// The first key of a manifest, which identifies it.
const SIGNATURE_KEY: &[u8] = b"\"corral_stripes\"";
const SIGNATURE_SEARCH_BYTES: u64 = 256;
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
const DEFAULT_BLOCK_BYTES: u64 = 32 << 10;

/// Describes a striped file and lists its stripes.
#[derive(Clone, Serialize, Deserialize)]
pub struct StripeManifest {
    #[serde(rename = "corral_stripes")]
    version: u32,
    /// The name of the original file, whose extension may determine its format.
    #[serde(default)]
    pub name: Option<PathBuf>,
    /// The size of the original file.
    #[serde(rename = "bytes")]
    pub size_bytes: u64,
    #[serde(rename = "block")]
    block_bytes: u64,
    #[serde(rename = "unit")]
    blocks_per_unit: u64,
    /// The stripes, in round-robin order.
    pub stripes: Vec<Stripe>,
}

/// One stripe's entry in a [`StripeManifest`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Stripe {
    /// An absolute path, a site path, or a path relative to the manifest's directory.
    pub file: PathBuf,
    /// The CRC-32 of the stripe, if it is known.
    pub crc32: Option<u32>,
    /// The [`FileIdentity::digest`] of the file when its CRC was verified.
    #[serde(rename = "seal")]
    pub identity_digest: Option<String>,
}

impl StripeManifest {
    /// Creates a manifest of the current version.
    pub fn new(
        name: Option<PathBuf>,
        size_bytes: u64,
        blocks_per_unit: u64,
        block_bytes: u64,
        stripes: Vec<Stripe>,
    ) -> Self {
        Self {
            version: MANIFEST_VERSION,
            name,
            size_bytes,
            block_bytes,
            blocks_per_unit,
            stripes,
        }
    }

    /// Parses `file`, which is at `path`, and resolves the paths of its stripes.
    /// Returns `None` if it is not a manifest.
    pub fn read(path: &Path, file: &dyn ReadAt) -> Result<Option<Self>> {
        if !has_manifest_signature(file)? {
            return Ok(None);
        }
        let manifest = Self::parse(path, file)
            .with_context(|| format!("cannot read the manifest {}", path.display()))?;
        Ok(Some(manifest))
    }

    fn parse(path: &Path, file: &dyn ReadAt) -> Result<Self> {
        let mut manifest: Self = serde_json::from_str(&file.read_text()?)?;
        ensure!(
            manifest.version == MANIFEST_VERSION,
            "it has version {}, and this corral reads {MANIFEST_VERSION}",
            manifest.version
        );
        for stripe in &mut manifest.stripes {
            stripe.file = resolve_sibling(path, &stripe.file)?;
        }
        manifest.striping()?;
        Ok(manifest)
    }

    /// Returns the striping. Fails if the stripe count or the block size is out of range.
    pub fn striping(&self) -> Result<Striping> {
        Striping::new(self.stripes.len(), self.blocks_per_unit, self.block_bytes)
    }

    /// Returns the identity of a stripe. Fails if it is missing or has the wrong size.
    pub fn check_stripe_size(
        &self,
        stripe_index: usize,
        file_system: &dyn FileSystem,
    ) -> Result<FileIdentity> {
        let path = &self.stripes[stripe_index].file;
        let expected_bytes = self.striping()?.stripe_bytes(stripe_index, self.size_bytes);
        let identity = file_system
            .read_identity(path)
            .with_context(|| format!("stripe {stripe_index} cannot be read"))?;
        let actual_bytes = identity.fingerprint.size_bytes;
        ensure!(
            actual_bytes == expected_bytes,
            "stripe {stripe_index}, {}, is too {}: it holds {} bytes, not {}",
            path.display(),
            if actual_bytes < expected_bytes {
                "short"
            } else {
                "long"
            },
            format_thousands(actual_bytes),
            format_thousands(expected_bytes)
        );
        Ok(identity)
    }

    /// Fails if the manifest has a CRC for the stripe that differs from `actual_crc`.
    pub fn check_crc(&self, stripe_index: usize, actual_crc: u32) -> Result<()> {
        let stripe = &self.stripes[stripe_index];
        if let Some(expected_crc) = stripe.crc32 {
            ensure!(
                actual_crc == expected_crc,
                "stripe {stripe_index}, {}, has been altered: its checksum is {actual_crc}, but its manifest has {expected_crc}",
                stripe.file.display()
            );
        }
        Ok(())
    }

    /// Opens the striped file. Verifies the CRC of each stripe whose identity has changed.
    pub fn open_stripes(&self, file_system: &dyn FileSystem) -> Result<Arc<dyn ReadAt>> {
        let mut stripes = Vec::with_capacity(self.stripes.len());
        for (stripe_index, stripe) in self.stripes.iter().enumerate() {
            let identity = self.check_stripe_size(stripe_index, file_system)?;
            if stripe.crc32.is_some() && stripe.identity_digest != Some(identity.digest()) {
                self.check_crc(stripe_index, file_system.compute_checksum(&stripe.file)?)?;
            }
            stripes.push(file_system.open(&stripe.file)?);
        }
        Ok(Arc::new(StripedFile {
            striping: self.striping()?,
            stripes,
            size_bytes: self.size_bytes,
        }))
    }
}

fn has_manifest_signature(file: &dyn ReadAt) -> Result<bool> {
    if file.size() > MAX_MANIFEST_BYTES {
        return Ok(false);
    }
    let head = file.read_to_vec(0, file.size().min(SIGNATURE_SEARCH_BYTES))?;
    let json = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
    let members = json.trim_ascii_start().strip_prefix(b"{");
    Ok(members.is_some_and(|members| members.trim_ascii_start().starts_with(SIGNATURE_KEY)))
}

/// Splits the local file at `path` into the stripes `path.0`, `path.1` and so on, and replaces it
/// with their manifest.
pub fn write_striped(path: &Path, stripe_count: usize) -> Result<()> {
    let mut input = File::open(path)?;
    let size_bytes = input.metadata()?.len();
    let stripe_paths: Vec<PathBuf> = (0..stripe_count)
        .map(|stripe_index| path.with_added_extension(stripe_index.to_string()))
        .collect();
    let stripe_files = stripe_paths
        .iter()
        .map(File::create)
        .collect::<io::Result<Vec<_>>>()?;
    let block_count = size_bytes.div_ceil(DEFAULT_BLOCK_BYTES) as usize;
    for mut stripe_file in stripe_files.iter().cycle().take(block_count) {
        io::copy(
            &mut input.by_ref().take(DEFAULT_BLOCK_BYTES),
            &mut stripe_file,
        )?;
    }

    let mut stripes = Vec::with_capacity(stripe_count);
    for stripe_path in &stripe_paths {
        stripes.push(Stripe {
            file: stripe_path.file_name().unwrap_or_default().into(),
            crc32: Some(LocalFileSystem.compute_checksum(stripe_path)?),
            identity_digest: None,
        });
    }
    let manifest = StripeManifest::new(None, size_bytes, 1, DEFAULT_BLOCK_BYTES, stripes);
    fs::write(path, serde_json::to_string_pretty(&manifest)? + "\n")?;
    Ok(())
}
