//! Decides which files a copy consists of: its source, and the other files of that recording.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corral_common::bail_usage;
use corral_dataset::checksum::compute_ranges_crc;
use corral_dataset::{
    FileSystem, Source, StripeManifest, is_zarr_directory, list_companion_files, list_tree_files,
};
use corral_store::StoreRegistry;

use super::settings::CopySettings;

/// The files of a copy.
#[derive(Default)]
pub struct FileSelection {
    /// The settings for each file to copy. The command's own source comes first.
    pub pending_files: Vec<CopySettings>,
    /// The destinations that already have the contents of their source.
    pub existing_paths: Vec<PathBuf>,
}

/// Lists the files of the recording, and compares those that exist at the destination.
pub fn select_files(settings: &CopySettings, stores: &StoreRegistry) -> Result<FileSelection> {
    let files = list_file_settings(settings, stores)?;
    // The files of a recording may be copied one command at a time, in any order.
    let accepts_existing_files = files.len() > 1;
    let mut destinations = HashSet::new();
    let mut selection = FileSelection::default();
    for (index, file) in files.into_iter().enumerate() {
        if !destinations.insert(file.destination.clone()) {
            bail_usage!(
                "{} would be the copy of both {} and {}\n  help: keep the source's extension",
                file.destination.display(),
                settings.source.path.display(),
                file.source.path.display()
            );
        }
        if accepts_existing_files && is_copied(&file, index > 0, stores)? {
            selection.existing_paths.push(file.destination);
        } else {
            selection.pending_files.push(file);
        }
    }
    Ok(selection)
}

/// Returns the settings for each file of the recording. The file by which a reader recognises the
/// recording comes first, because that one is published last.
fn list_file_settings(
    settings: &CopySettings,
    stores: &StoreRegistry,
) -> Result<Vec<CopySettings>> {
    let source_names = stores.list_directory(&settings.source.path)?;
    if !settings.transpose && source_names.is_some_and(|names| is_zarr_directory(&names)) {
        return list_zarr_settings(settings, stores);
    }
    if settings.destination.is_dir() {
        bail_usage!(
            "{} is a directory\n  help: append the file name of the copy",
            settings.destination.display()
        );
    }
    let mut files = vec![settings.clone()];
    if !settings.transpose && !settings.omits_companions {
        files.extend(list_companion_settings(settings, stores)?);
    }
    Ok(files)
}

/// Lists the files of a Zarr store. Its destination may exist if it has no other files, as after an
/// interrupted copy: a reader would take another file for a chunk.
fn list_zarr_settings(
    settings: &CopySettings,
    stores: &StoreRegistry,
) -> Result<Vec<CopySettings>> {
    let source_path = &settings.source.path;
    if settings.stripes.is_some() || settings.omits_companions {
        bail_usage!(
            "{} is a Zarr store, whose files are all copied as they are\n  \
             help: leave out --stripes and --no-companions",
            source_path.display()
        );
    }
    let list_files = |root| list_tree_files(root, |path| stores.list_directory(path));
    let mut names = list_files(source_path)?;
    let existing_names = list_files(&settings.destination)?;
    if let Some(name) = existing_names
        .iter()
        .find(|name| names.binary_search(name).is_err())
    {
        bail_usage!(
            "{} exists already, and has {name}, which {} has not\n  help: choose another name",
            settings.destination.display(),
            source_path.display()
        );
    }
    names.sort_by_key(|name| !is_zarr_directory(std::slice::from_ref(name)));
    let create_settings = |name: &String| {
        let mut file = settings.clone();
        file.source.path.push(name);
        file.destination.push(name);
        file
    };
    Ok(names.iter().map(create_settings).collect())
}

/// A companion is striped only if it is larger than the source, as the data file of a header is.
fn list_companion_settings(
    settings: &CopySettings,
    stores: &StoreRegistry,
) -> Result<Vec<CopySettings>> {
    let source_path = &settings.source.path;
    let mut files = Vec::new();
    for companion in list_companion_files(source_path, &settings.destination, stores)? {
        let is_striped = settings.stripes.is_some()
            && StoredFile::open(&companion.source, stores)?.size_bytes
                > StoredFile::open(source_path, stores)?.size_bytes;
        let mut file = CopySettings {
            source: Source::new(&companion.source, settings.source.options.clone())?,
            destination: companion.destination,
            ..settings.clone()
        };
        if !is_striped {
            file.stripes = None;
        }
        files.push(file);
    }
    Ok(files)
}

/// Returns whether the destination of `file` exists with the contents of its source. Unless it is
/// a companion, it must also be a different file with the requested number of stripes. Fails
/// if a companion is its own destination.
fn is_copied(file: &CopySettings, is_companion: bool, stores: &StoreRegistry) -> Result<bool> {
    let Ok(copy) = StoredFile::open(&file.destination, stores) else {
        return Ok(false);
    };
    let source = StoredFile::open(&file.source.path, stores)?;
    if stores.read_identity(copy.path)? == stores.read_identity(source.path)? {
        if is_companion {
            bail_usage!(
                "the destination of {} is the source itself, so the recording would not be copied\n  \
                 help: copy it to another directory, or add --no-companions to copy one file",
                source.path.display()
            );
        }
        return Ok(false);
    }
    let stripe_count = copy
        .manifest
        .as_ref()
        .map(|manifest| manifest.stripes.len());
    let has_requested_layout = stripe_count == file.stripes.as_ref().map(|options| options.count);
    Ok((is_companion || has_requested_layout)
        && copy.size_bytes == source.size_bytes
        && copy.compute_crc(stores)? == source.compute_crc(stores)?)
}

/// A plain or a striped file.
struct StoredFile<'a> {
    path: &'a Path,
    manifest: Option<StripeManifest>,
    /// For a striped file, the total size of its stripes.
    size_bytes: u64,
}

impl<'a> StoredFile<'a> {
    fn open(path: &'a Path, stores: &StoreRegistry) -> Result<Self> {
        let file = stores.open(path)?;
        let manifest = StripeManifest::read(path, &*file)?;
        let size_bytes = manifest
            .as_ref()
            .map_or(file.size(), |manifest| manifest.size_bytes);
        Ok(Self {
            path,
            manifest,
            size_bytes,
        })
    }

    fn compute_crc(&self, stores: &StoreRegistry) -> Result<u32> {
        let Some(manifest) = &self.manifest else {
            return stores.compute_checksum(self.path);
        };
        let all_bytes = 0..self.size_bytes;
        compute_ranges_crc(&*manifest.open_stripes(stores)?, &[all_bytes])
    }
}
