//! A checksum of the frames that a live run has analysed. It shows whether a file is that run's
//! recording, which a fingerprint cannot, since the file grows.

use std::fs::{self, File};
use std::io::Write;

use anyhow::{Context, Result};
use corral_coordinator::RunDirectory;
use corral_dataset::Dataset;
use xxhash_rust::xxh3::Xxh3Default;

/// Frames are read in blocks of about this size.
const BLOCK_BYTES: usize = 256 << 10;

/// The checksum of a recording's first frames, as it is stored.
#[derive(Clone, Copy, PartialEq)]
pub struct PrefixChecksum {
    pub frame_count: u64,
    hash: u64,
}

impl PrefixChecksum {
    /// Returns `None` if the run in `directory` has stored none.
    pub fn read_from(directory: &RunDirectory) -> Option<Self> {
        let bytes = fs::read(directory.input_checksums_path()).ok()?;
        let [frame_count, hash] = bytemuck::try_pod_read_unaligned(&bytes).ok()?;
        Some(Self { frame_count, hash })
    }

    /// Overwrites the file in one write, so that a killed process leaves the old or the new value.
    pub fn write_to(self, directory: &RunDirectory) -> Result<()> {
        let path = directory.input_checksums_path();
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .and_then(|mut file| file.write_all(bytemuck::bytes_of(&[self.frame_count, self.hash])))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Hashes the same frames of `dataset`. Returns `None` if they are missing or differ.
    pub fn verify_dataset(self, dataset: &dyn Dataset) -> Result<Option<PrefixHasher>> {
        let mut hasher = PrefixHasher::default();
        hasher.advance_to(self.frame_count, dataset)?;
        Ok((hasher.checksum() == self).then_some(hasher))
    }
}

/// Computes the checksum of an ever longer prefix of a recording.
#[derive(Default)]
pub struct PrefixHasher {
    frame_count: u64,
    hasher: Xxh3Default,
}

impl PrefixHasher {
    /// Adds the frames before `end_frame`, as far as `dataset` has them.
    pub fn advance_to(&mut self, end_frame: u64, dataset: &dyn Dataset) -> Result<()> {
        let shape = dataset.shape();
        let end_frame = end_frame.min(shape.row_count);
        let block_frames = BLOCK_BYTES.div_ceil(shape.row_bytes()) as u64;
        let mut block = Vec::new();
        while self.frame_count < end_frame {
            let block_end = end_frame.min(self.frame_count + block_frames);
            block.resize(
                (block_end - self.frame_count) as usize * shape.row_bytes(),
                0,
            );
            dataset.read_rows(self.frame_count..block_end, &mut block)?;
            self.hasher.update(&block);
            self.frame_count = block_end;
        }
        Ok(())
    }

    /// Returns the checksum of the frames so far.
    pub fn checksum(&self) -> PrefixChecksum {
        PrefixChecksum {
            frame_count: self.frame_count,
            hash: self.hasher.digest(),
        }
    }
}
