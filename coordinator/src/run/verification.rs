//! Reads the stored task outputs back, and compares them with the journal's checksums.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use anyhow::{Result, bail};
use corral_common::format_count;
use corral_dataset::checksum::compute_partial_crc;
use corral_proto::PartitionId;
use rayon::prelude::*;

use crate::journal::JournalEntry;
use crate::output_storage::OutputStorage;
use crate::result_checksums::KnownChecksums;
use crate::{Coordinator, Job, RunDirectory};

/// Small enough to stay in a core's cache while it is hashed.
const READ_BYTES: usize = 128 << 10;

/// Lists, in order, the partitions whose stored output differs from their entry.
///
/// Passes each chunk that it reads from an output file to `inspect_chunk`, after the file's index
/// and the chunk's offset.
pub fn list_damaged_partitions(
    job: &dyn Job,
    storage: &OutputStorage,
    entries: impl IndexedParallelIterator<Item = Option<JournalEntry>>,
    inspect_chunk: impl Fn(usize, u64, &[u8]) + Sync,
) -> Vec<PartitionId> {
    let check_partition = |buffer: &mut Vec<u8>, (index, entry): (usize, Option<JournalEntry>)| {
        let JournalEntry { commit, blob } = entry?;
        let partition = index as PartitionId;
        let ranges = job.locate_output(partition);
        buffer.resize(READ_BYTES, 0);
        let checksum = storage.compute_checksum(&ranges, blob, buffer, &inspect_chunk);
        (checksum.ok() != Some(commit.checksum)).then_some(partition)
    };
    entries
        .enumerate()
        .map_init(Vec::new, check_partition)
        .flatten_iter()
        .collect()
}

/// The partial CRC of the ranges of one output file that have been read.
#[derive(Default)]
struct PartialCrc {
    crc: AtomicU32,
    covered_bytes: AtomicU64,
}

/// Fails unless the files in `directory` still hold the outputs of all `entries`. Returns the
/// checksums of the output files, so that they need not be read again.
pub fn verify_outputs(
    coordinator: &Coordinator,
    directory: &RunDirectory,
    entries: &[JournalEntry],
) -> Result<KnownChecksums> {
    const HELP: &str = "repeat the command, or resume the run, to compute the damaged parts again";
    let plan = &coordinator.plan;
    let storage = &coordinator.storage;
    let partial_crcs: Vec<PartialCrc> = plan.outputs.iter().map(|_| Default::default()).collect();
    let add_chunk = |output_index: usize, offset: u64, chunk: &[u8]| {
        // A live job's outputs outgrow their planned sizes.
        let output = &plan.outputs[output_index];
        if !plan.is_live && !output.is_intermediate {
            let partial = &partial_crcs[output_index];
            let crc = compute_partial_crc(chunk, offset, output.size_bytes);
            partial.crc.fetch_xor(crc, Ordering::Relaxed);
            partial
                .covered_bytes
                .fetch_add(chunk.len() as u64, Ordering::Relaxed);
        }
    };

    for (output_index, output) in plan.outputs.iter().enumerate() {
        let has_layout = plan.is_live
            || storage.has_size_and_header(output_index, output.size_bytes, &output.header);
        if !has_layout || !storage.is_at_path(output_index) {
            let path = directory.output_path(output);
            bail!(
                "{} was deleted or damaged during the run\n  help: {HELP}",
                path.display()
            );
        }
        add_chunk(output_index, 0, &output.header);
    }
    let entries = entries.par_iter().copied().map(Some);
    let mut damaged = list_damaged_partitions(&*coordinator.job, storage, entries, add_chunk);
    let skipped_partitions = coordinator.skipped_partitions.lock();
    damaged.retain(|partition| !skipped_partitions.contains(partition));
    if !damaged.is_empty() {
        bail!(
            "the results of {} in {} were damaged during the run\n  help: {HELP}",
            format_count(damaged.len() as u64, "partition"),
            directory.state_directory().display()
        );
    }

    let mut checksums = KnownChecksums::new();
    for (output, partial) in plan.outputs.iter().zip(partial_crcs) {
        if partial.covered_bytes.into_inner() == output.size_bytes {
            checksums.insert(directory.output_path(output), partial.crc.into_inner());
        }
    }
    Ok(checksums)
}
