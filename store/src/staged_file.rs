//! A file that kernels write in place, locally or at a store. It has a hidden name until it is
//! published.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_proto::DeltaLayout;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::directory_path::DirectoryPath;
use crate::requests::StoreRequest;
use crate::{RemoteHandle, StagedFileOperation, StagedFileSpec, StoreClient};

/// Describes a target (a staged file that tasks write) to an agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct TargetSpec {
    /// The file's handle, if it is at a store.
    pub remote: Option<RemoteHandle>,
    /// The layout of the file's samples, for compression.
    pub delta_layout: Option<DeltaLayout>,
}

/// A file that is written under a hidden name and then published.
pub struct StagedFile {
    /// The file's final path, size and permissions.
    pub spec: StagedFileSpec,
    location: FileLocation,
}

enum FileLocation {
    Local {
        /// The directory of the file.
        directory: DirectoryPath,
        /// Each write holds the read lock, so that finalising waits for writes in progress.
        is_finalized: RwLock<bool>,
    },
    Remote {
        client: Arc<StoreClient>,
        handle: u32,
    },
}

impl StagedFile {
    pub(crate) fn open_local(spec: StagedFileSpec) -> Self {
        Self::open_in(DirectoryPath::Unconfined(spec.directory().to_owned()), spec)
    }

    /// Like [`Self::open_local`], with the file's `directory` already located.
    pub(crate) fn open_in(directory: DirectoryPath, spec: StagedFileSpec) -> Self {
        Self {
            spec,
            location: FileLocation::Local {
                directory,
                is_finalized: RwLock::new(false),
            },
        }
    }

    pub(crate) fn open_remote(client: Arc<StoreClient>, spec: StagedFileSpec) -> Result<Self> {
        let handle = client.allocate_handle();
        client.send_persistent_request::<()>(&StoreRequest::OpenStagedFile {
            handle,
            spec: spec.clone(),
        })?;
        Ok(Self {
            spec,
            location: FileLocation::Remote { client, handle },
        })
    }

    /// Returns the file's handle, or `None` if the file is local.
    pub fn remote_handle(&self) -> Option<RemoteHandle> {
        match &self.location {
            FileLocation::Local { .. } => None,
            FileLocation::Remote { client, handle } => {
                Some(RemoteHandle::new(client.name(), *handle))
            }
        }
    }

    /// Writes `bytes` to `ranges`, in order. For a file at a store, they must fit in one packet.
    pub fn write_ranges(&self, ranges: &[Range<u64>], bytes: &[u8]) -> Result<()> {
        match &self.location {
            FileLocation::Remote { client, handle } => client.write_ranges(*handle, ranges, bytes),
            FileLocation::Local {
                directory,
                is_finalized,
            } => {
                let is_finalized = is_finalized.read();
                let context = || self.spec.format_write_error();
                ensure!(!*is_finalized, "{}: the file has been finalised", context());
                self.spec
                    .write_ranges(directory, ranges, bytes)
                    .with_context(context)
            }
        }
    }

    /// Applies `operation`. Returns the CRC for `Checksum` and `Finalize`, and otherwise 0.
    pub fn apply_operation(&self, operation: StagedFileOperation) -> Result<u32> {
        let (directory, is_finalized) = match &self.location {
            FileLocation::Remote { client, handle } => {
                return client.send_request(&StoreRequest::ApplyOperation {
                    handle: *handle,
                    operation,
                });
            }
            FileLocation::Local {
                directory,
                is_finalized,
            } => (directory, is_finalized),
        };
        let spec = &self.spec;
        let context = || spec.format_write_error();
        match operation {
            StagedFileOperation::Check => spec.check_creatable()?,
            StagedFileOperation::Create => spec.create_file(directory).with_context(context)?,
            StagedFileOperation::Checksum(ranges) => return spec.compute_crc(directory, &ranges),
            StagedFileOperation::Finalize => {
                *is_finalized.write() = true;
                return spec.sync_and_checksum(directory);
            }
            StagedFileOperation::Publish => spec.publish_file(directory).with_context(context)?,
            StagedFileOperation::Discard => _ = spec.discard_file(directory),
        }
        Ok(0)
    }
}
