//! The input from which agents download the shipped files, in every revision that a run has had.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_dataset::{Dataset, Dtype, Shape, create_memory_dataset};
use corral_proto::{PACKET_BYTES, RowRange};
use parking_lot::RwLock;

use super::bundle::{BUNDLE_INPUT_INDEX, FileBundle};
use super::settings::BundleSettings;

/// The size that agents are told. An input's shape is fixed, so it must cover all later revisions.
const DECLARED_BYTES: u64 = 1 << 60;
/// The distance between revisions. It far exceeds a packet, because an agent caches the zeros that
/// follow a revision in that revision's last packet.
const REVISION_GAP_BYTES: u64 = 1 << 30;

/// The bytes of the shipped files, one after another. All other bytes are 0.
///
/// A rerun appends a revision if any file has changed: all of the files, and then their
/// [`FileBundle`] as JSON. The first revision's bundle is in the job spec instead.
pub struct BundleInput(RwLock<Revisions>);

struct Revisions {
    /// The byte range and the contents of each file and description, in ascending order.
    segments: Vec<(Range<u64>, Arc<dyn Dataset>)>,
    latest_bundle: FileBundle,
    /// The bytes that describe `latest_bundle`, unless it is the first revision.
    description_range: Option<Range<u64>>,
}

impl Revisions {
    /// Appends `contents` without gaps from `start_offset`, and returns the last one's range.
    fn append_segments(
        &mut self,
        start_offset: u64,
        contents: impl IntoIterator<Item = Arc<dyn Dataset>>,
    ) -> Range<u64> {
        let mut range = start_offset..start_offset;
        for dataset in contents {
            range = range.end..range.end + dataset.shape().row_count;
            self.segments.push((range.clone(), dataset));
        }
        range
    }
}

impl BundleInput {
    /// Opens the first revision. Makes the paths in `settings` absolute, and fills in its hashes.
    pub fn open(settings: &mut BundleSettings) -> Result<Self> {
        let (bundle, files) = FileBundle::open(settings)?;
        let mut revisions = Revisions {
            segments: Vec::new(),
            latest_bundle: bundle,
            description_range: None,
        };
        revisions.append_segments(0, files);
        Ok(Self(RwLock::new(revisions)))
    }

    /// Opens the files again, and updates the hashes in `settings`. If any file has changed, appends
    /// a revision and returns true.
    pub fn reload_files(&self, settings: &mut BundleSettings) -> Result<bool> {
        let (mut bundle, files) = FileBundle::open(settings)?;
        let mut revisions = self.0.write();
        if bundle.files() == revisions.latest_bundle.files() {
            return Ok(false);
        }
        let end_offset = revisions.segments.last().map_or(0, |(range, _)| range.end);
        bundle.start_offset = end_offset + REVISION_GAP_BYTES;
        let description = create_memory_dataset(serde_json::to_vec(&bundle)?);
        let contents = files.into_iter().chain([description]);
        revisions.description_range =
            Some(revisions.append_segments(bundle.start_offset, contents));
        revisions.latest_bundle = bundle;
        Ok(true)
    }

    /// Returns the files of the latest revision.
    pub fn get_latest_bundle(&self) -> FileBundle {
        self.0.read().latest_bundle.clone()
    }

    /// Returns the range that describes the latest revision, unless that is the first.
    pub fn get_description_range(&self) -> Option<RowRange> {
        let range = self.0.read().description_range.clone()?;
        Some(RowRange::new(BUNDLE_INPUT_INDEX, range))
    }
}

impl Dataset for BundleInput {
    fn shape(&self) -> Shape {
        Shape {
            row_count: DECLARED_BYTES,
            column_count: 1,
            dtype: Dtype::Uint8,
        }
    }

    fn read_rows(&self, rows: Range<u64>, output: &mut [u8]) -> Result<()> {
        output.fill(0);
        for (range, contents) in &self.0.read().segments {
            let start = range.start.max(rows.start);
            let end = range.end.min(rows.end);
            if start < end {
                let bytes = &mut output[(start - rows.start) as usize..(end - rows.start) as usize];
                contents.read_rows(start - range.start..end - range.start, bytes)?;
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        PACKET_BYTES as u64
    }
}
