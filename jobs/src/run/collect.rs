//! Combines the partitions' outputs into the results of `corral run`.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use corral_coordinator::CommittedOutputs;
use corral_proto::PACKET_BYTES;

use super::collect_command::CollectCommand;
use super::kept_files::{extract_kept_files, write_file};
use super::settings::{OutputCollection, ProgramSettings};

const RESULT_FILE: &str = "result";
const PARTS_DIRECTORY: &str = "parts";
/// Holds one subdirectory per partition, with the files that `--keep` names.
pub const KEPT_DIRECTORY: &str = "kept";

/// Returns the names of the files and directories that [`collect_outputs`] may create.
pub fn list_result_names(settings: &ProgramSettings) -> Vec<String> {
    let main_result = match settings.collect {
        OutputCollection::Files => PARTS_DIRECTORY,
        OutputCollection::Concat | OutputCollection::Command { .. } => RESULT_FILE,
    };
    let mut names = vec![main_result.to_owned()];
    if !settings.keep.is_empty() {
        names.push(KEPT_DIRECTORY.to_owned());
    }
    names
}

/// Writes the results, and returns the total size in bytes of the program's outputs.
pub fn collect_outputs(settings: &ProgramSettings, committed: &CommittedOutputs) -> Result<u64> {
    let mut outputs = ProgramOutputs {
        committed,
        sizes: Vec::new(),
    };
    for partition_id in committed.partition_ids() {
        let blob = committed.open_blob(partition_id);
        let size_bytes = if settings.keep.is_empty() {
            blob.remaining_bytes()
        } else {
            let directory = committed
                .result_path(KEPT_DIRECTORY)
                .join(outputs.format_file_name(partition_id));
            extract_kept_files(&blob, &directory).with_context(|| {
                format!("cannot store the files kept from partition {partition_id}")
            })?
        };
        outputs.sizes.push(size_bytes);
    }

    let result_path = committed.result_path(RESULT_FILE);
    match &settings.collect {
        OutputCollection::Concat => {
            File::create(&result_path)
                .and_then(|file| outputs.write_concatenated(file))
                .with_context(|| format!("cannot write the result to {}", result_path.display()))?;
        }
        OutputCollection::Files => {
            outputs.write_files(&committed.result_path(PARTS_DIRECTORY))?;
        }
        OutputCollection::Command {
            arguments,
            directory,
        } => {
            let command = CollectCommand::new(arguments, directory)?;
            outputs.run_collect_command(&command, &result_path)?;
        }
    }
    Ok(outputs.sizes.iter().sum())
}

/// The program's output for every partition, without the kept files that follow it.
struct ProgramOutputs<'a> {
    committed: &'a CommittedOutputs<'a>,
    /// The size in bytes of each partition's output.
    sizes: Vec<u64>,
}

impl ProgramOutputs<'_> {
    /// Pads `partition_id` with zeros, so that the names sort in numeric order.
    fn format_file_name(&self, partition_id: u64) -> String {
        let last_id = self.committed.partition_ids().end - 1;
        format!("{partition_id:0width$}", width = last_id.to_string().len())
    }

    fn open_output(&self, partition_id: u64) -> impl Read {
        self.committed
            .open_blob(partition_id)
            .take(self.sizes[partition_id as usize])
    }

    fn write_concatenated(&self, target: impl Write) -> io::Result<()> {
        let mut target = BufWriter::with_capacity(PACKET_BYTES, target);
        for partition_id in self.committed.partition_ids() {
            io::copy(&mut self.open_output(partition_id), &mut target)?;
        }
        target.flush()
    }

    /// Writes one file per partition to `directory`, and returns their names.
    fn write_files(&self, directory: &Path) -> Result<Vec<String>> {
        let mut file_names = Vec::new();
        for partition_id in self.committed.partition_ids() {
            let file_name = self.format_file_name(partition_id);
            let path = directory.join(&file_name);
            write_file(self.open_output(partition_id), &path)
                .with_context(|| format!("cannot write {}", path.display()))?;
            file_names.push(file_name);
        }
        Ok(file_names)
    }

    /// Runs `command` on the outputs, and writes its stdout to `result_path`.
    fn run_collect_command(&self, command: &CollectCommand, result_path: &Path) -> Result<()> {
        let result_file = File::create(result_path)
            .with_context(|| format!("cannot write the result to {}", result_path.display()))?;
        if !command.reads_files() {
            return command.run_on_stdin(|stdin| self.write_concatenated(stdin), result_file);
        }
        let parts_directory = std::path::absolute(self.committed.temporary_path(PARTS_DIRECTORY))?;
        let file_names = self.write_files(&parts_directory)?;
        command.run_on_files(&parts_directory, &file_names, result_file)
    }
}
