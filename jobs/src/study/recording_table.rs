//! Reads a recording's own table, and verifies it against the checksum in its `run.json`.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use corral_dataset::checksum::compute_partial_crc;
use corral_results::{CHANNELS_FILE, LeafRun};
use csv::{ByteRecord, Reader, StringRecord, Writer};

/// A table in a recording's subdirectory. The user may have added columns and sorted the rows.
pub struct RecordingTable {
    name: &'static str,
    header: Vec<String>,
    contents: Vec<u8>,
    /// `None` if the run is from a version of corral that stored no checksums.
    expected_checksum: Option<u32>,
    actual_checksum: u32,
}

impl RecordingTable {
    pub fn read(run: &LeafRun, name: &'static str) -> Result<Self> {
        let contents = fs::read(run.directory.join(name))?;
        let mut reader = Reader::from_reader(&contents[..]);
        let header = reader.byte_headers()?.iter();
        let header = header.map(|cell| String::from_utf8_lossy(cell).into_owned());
        Ok(Self {
            name,
            header: header.collect(),
            expected_checksum: run.checksums.get(name).copied(),
            actual_checksum: compute_crc(&contents),
            contents,
        })
    }

    /// Returns the columns that the run wrote. `common_columns` are those of [`detect_columns`].
    pub fn list_own_columns(&self, common_columns: &[String]) -> Vec<String> {
        let mut columns = common_columns.to_vec();
        if self.is_unmodified() {
            return self.header.clone();
        } else if self.expected_checksum.is_none() {
            // Later versions have added columns to this table.
            if self.name == CHANNELS_FILE && self.header.first() == columns.first() {
                columns.retain(|column| self.header.contains(column));
            }
        } else if self.select_verified_rows(&columns).is_err() {
            return self.find_original_columns().unwrap_or(columns);
        }
        columns
    }

    /// Returns the cells in `columns` as the run wrote them, or fails if they have changed.
    pub fn select_verified_rows(&self, columns: &[String]) -> Result<Vec<StringRecord>> {
        let mut indices = Vec::new();
        for column in columns {
            let index = self.header.iter().position(|cell| cell == column);
            indices.push(index.with_context(|| format!("it has no column {column}"))?);
        }
        let mut reader = Reader::from_reader(&self.contents[..]);
        let mut record = ByteRecord::new();
        let mut rows = Vec::new();
        while reader.read_byte_record(&mut record)? {
            let mut row = ByteRecord::with_capacity(record.as_slice().len(), indices.len());
            row.extend(indices.iter().map(|&index| &record[index]));
            rows.push(StringRecord::from_byte_record(row)?);
        }
        if let Some(expected_checksum) = self.expected_checksum
            && !self.is_unmodified()
        {
            // The run wrote the rows in the order of the first column, which is an index.
            rows.sort_by_key(|row| row.get(0).and_then(|cell| cell.parse::<u64>().ok()));
            let mut writer = Writer::from_writer(Vec::new());
            writer.write_record(columns)?;
            for row in &rows {
                writer.write_record(row)?;
            }
            ensure!(
                compute_crc(&writer.into_inner()?) == expected_checksum,
                "its rows do not match the checksum in run.json"
            );
        }
        Ok(rows)
    }

    fn is_unmodified(&self) -> bool {
        self.expected_checksum == Some(self.actual_checksum)
    }

    /// Finds the consecutive columns that match the checksum of a table with added columns.
    fn find_original_columns(&self) -> Option<Vec<String>> {
        self.expected_checksum?;
        (1..=self.header.len())
            .rev()
            .flat_map(|column_count| self.header.windows(column_count))
            .find(|columns| self.select_verified_rows(columns).is_ok())
            .map(<[String]>::to_vec)
    }
}

fn compute_crc(bytes: &[u8]) -> u32 {
    compute_partial_crc(bytes, 0, bytes.len() as u64)
}

/// Returns the columns that corral wrote in the table `name` of one of `runs`. If no checksum
/// confirms them, returns the most frequent header, and the longest of those.
pub fn detect_columns(runs: &[LeafRun], name: &'static str) -> Vec<String> {
    let read_tables = || {
        let runs = runs.iter().filter(|run| run.has_result(name));
        runs.filter_map(|run| RecordingTable::read(run, name).ok())
    };
    let mut table_counts = BTreeMap::<Vec<String>, usize>::new();
    for table in read_tables() {
        if table.is_unmodified() {
            return table.header;
        }
        *table_counts.entry(table.header).or_default() += 1;
    }
    if let Some(columns) = read_tables().find_map(|table| table.find_original_columns()) {
        return columns;
    }
    let headers = table_counts.into_iter();
    let most_frequent = headers.max_by_key(|(header, count)| (*count, header.len()));
    most_frequent.map_or_default(|(header, _)| header)
}
