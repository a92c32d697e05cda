//! Opens the files of one input, and records their paths.
//!
//! Two kinds of file stand for other bytes: a stripe manifest for the file that was striped, and a
//! virtual dataset's TOML for a SEG-Y file. Both are resolved here, below the format readers.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::file_system::FileSystem;
use crate::fingerprint::FileIdentity;
use crate::segy::{
    SegyFile, VirtualInputSummary, VirtualSegySpec, list_segy_files, open_virtual_segy,
    parse_wavelet,
};
use crate::storage::ReadAt;
use crate::stripes::StripeManifest;

/// The contents of a file, and the name that determines its format.
pub struct OpenedFile {
    pub source: Arc<dyn ReadAt>,
    /// The path, unless the file stands for a file with another name.
    pub logical_name: PathBuf,
}

pub struct FileOpener<'a> {
    file_system: &'a dyn FileSystem,
    opened_paths: RefCell<BTreeSet<PathBuf>>,
    virtual_inputs: RefCell<VirtualInputSummary>,
}

impl<'a> FileOpener<'a> {
    pub fn new(file_system: &'a dyn FileSystem) -> Self {
        Self {
            file_system,
            opened_paths: RefCell::default(),
            virtual_inputs: RefCell::default(),
        }
    }

    /// Returns every file that was opened, sorted.
    pub fn into_opened_paths(self) -> Vec<PathBuf> {
        self.opened_paths.into_inner().into_iter().collect()
    }

    /// Returns the summary of the inputs of the virtual datasets opened since the last call.
    pub fn take_virtual_inputs(&self) -> VirtualInputSummary {
        self.virtual_inputs.take()
    }

    /// Returns the entry names of a directory, or `None` if `path` is not a directory.
    pub fn list_directory(&self, path: &Path) -> Result<Option<Vec<String>>> {
        self.file_system.list_directory(path)
    }

    /// Reads the identity of a file as it is stored.
    pub fn read_identity(&self, path: &Path) -> Result<FileIdentity> {
        self.file_system.read_identity(path)
    }

    /// Records the directory `path` in place of the files below it, which may be very many. Returns
    /// the file system for opening them.
    pub fn open_tree(&self, path: &Path) -> Arc<dyn FileSystem + Send> {
        self.opened_paths.borrow_mut().insert(path.to_owned());
        self.file_system.to_shared()
    }

    /// Opens a plain file, a striped file or a virtual dataset.
    pub fn open_file(&self, path: &Path) -> Result<Arc<dyn ReadAt>> {
        Ok(self.open_with_name(path)?.source)
    }

    /// Like [`open_file`](Self::open_file), but also returns the logical name.
    pub fn open_with_name(&self, path: &Path) -> Result<OpenedFile> {
        let file = self.open_stored_file(path)?;
        let Some(spec) = VirtualSegySpec::read(path, &*file.source)? else {
            return Ok(file);
        };
        let mut inputs = Vec::new();
        for input_path in list_segy_files(&spec.survey, self.file_system)? {
            let source = self.open_stored_file(&input_path)?.source;
            inputs.push(SegyFile {
                path: input_path,
                source,
            });
        }
        Ok(OpenedFile {
            source: self.open_virtual_segy(&spec, inputs)?,
            logical_name: path.with_extension("sgy"),
        })
    }

    /// Returns the SEG-Y file that results from applying `spec` to `inputs`.
    pub fn open_virtual_segy(
        &self,
        spec: &VirtualSegySpec,
        inputs: Vec<SegyFile>,
    ) -> Result<Arc<dyn ReadAt>> {
        let wavelet = match &spec.wavelet {
            Some(path) => {
                let text = self.open_stored_file(path)?.source.read_text()?;
                Some(parse_wavelet(&text, path)?)
            }
            None => None,
        };
        let (source, summary) = open_virtual_segy(spec, inputs, wavelet)?;
        self.virtual_inputs.borrow_mut().merge(summary);
        Ok(source)
    }

    /// Opens a plain file or a striped file.
    pub(crate) fn open_stored_file(&self, path: &Path) -> Result<OpenedFile> {
        let source = self.file_system.open(path)?;
        self.opened_paths.borrow_mut().insert(path.to_owned());
        let Some(manifest) = StripeManifest::read(path, &*source)? else {
            return Ok(OpenedFile {
                source,
                logical_name: path.to_owned(),
            });
        };
        let stripe_paths = manifest.stripes.iter().map(|stripe| stripe.file.clone());
        self.opened_paths.borrow_mut().extend(stripe_paths);
        Ok(OpenedFile {
            source: manifest.open_stripes(self.file_system)?,
            logical_name: manifest.name.unwrap_or_else(|| path.to_owned()),
        })
    }
}
