//! The columns of a study's own tables, and the writing of those that join its runs' results.

use std::path::Path;

use anyhow::Result;
use corral_results::table::CsvWriter;
use corral_results::{LeafRun, RECORDING_COLUMN, RunSet};
use rayon::prelude::*;

use super::run_rows::RunReader;
use super::settings::{FAILURES_FILE, JointTable, RECORDINGS_FILE, StudyTemplate};

/// The columns of `recordings.csv` after the recording and its factors.
const RECORDINGS_COLUMNS: [&str; 3] = ["path", "stream", "summary"];
/// The columns of `failures.csv` before the factors.
const FAILURES_KEY_COLUMNS: [&str; 2] = ["path", "stream"];
const ERROR_COLUMN: &str = "error";
/// This many runs' tables are read in parallel, and are in memory at once.
const RUNS_PER_BATCH: usize = 16;

/// One of a study's tables, as corral writes it.
pub struct TableSchema {
    /// The file name.
    pub name: &'static str,
    pub columns: Vec<String>,
    /// Those of `columns` that identify a row.
    pub key_columns: Vec<String>,
    /// Those of `columns` that are factors.
    pub factor_columns: Vec<String>,
}

/// The tables of a study.
pub struct StudyTables {
    runs: RunSet,
    reader: RunReader,
    /// Each joint table, with the union of its runs' columns.
    joint_tables: Vec<(JointTable, Vec<String>)>,
    /// A factor has the same heading in every table.
    factor_columns: Vec<String>,
}

impl StudyTables {
    pub fn new(template: &StudyTemplate, runs: RunSet) -> Self {
        let reader = RunReader::new(&runs.runs);
        let mut joint_tables = Vec::new();
        for table in template.list_joint_tables() {
            let list_columns = |run: &LeafRun| reader.list_columns(table, run);
            let mut column_lists: Vec<_> = runs.runs.par_iter().map(list_columns).collect();
            column_lists.dedup();
            // Runs of an earlier version have fewer columns, and should not determine the order.
            column_lists.sort_by_key(|columns| std::cmp::Reverse(columns.len()));
            let mut columns = Vec::new();
            for column in column_lists.into_iter().flatten() {
                if !columns.contains(&column) {
                    columns.push(column);
                }
            }
            joint_tables.push((table, columns));
        }
        let joint_columns = joint_tables.iter().flat_map(|(_, columns)| columns);
        let mut result_columns: Vec<&str> = joint_columns.map(String::as_str).collect();
        result_columns.extend(RECORDINGS_COLUMNS);
        result_columns.push(ERROR_COLUMN);
        Self {
            factor_columns: runs.list_factor_columns(&result_columns),
            runs,
            reader,
            joint_tables,
        }
    }

    /// Returns the heading of each factor.
    pub fn factor_columns(&self) -> &[String] {
        &self.factor_columns
    }

    /// Lists every table, including those that have no rows and so no file.
    pub fn list_schemas(&self) -> Vec<TableSchema> {
        let mut schemas = vec![
            self.build_schema(RECORDINGS_FILE, &[RECORDING_COLUMN], &RECORDINGS_COLUMNS, 0),
            self.build_schema(FAILURES_FILE, &FAILURES_KEY_COLUMNS, &[ERROR_COLUMN], 0),
        ];
        let parameter_columns = self.runs.list_parameter_columns();
        for (table, result_columns) in &self.joint_tables {
            let columns = parameter_columns.iter().chain(result_columns);
            let columns: Vec<&str> = columns.map(String::as_str).collect();
            let key_count = parameter_columns.len() + table.count_key_columns();
            schemas.push(self.build_schema(
                table.file_name(),
                &[RECORDING_COLUMN],
                &columns,
                key_count,
            ));
        }
        schemas
    }

    /// The factors go between `first_columns` and `last_columns`. The key is all of `first_columns`,
    /// and `last_key_count` of `last_columns`.
    fn build_schema(
        &self,
        name: &'static str,
        first_columns: &[&str],
        last_columns: &[&str],
        last_key_count: usize,
    ) -> TableSchema {
        let factor_columns: Vec<&str> = self.factor_columns.iter().map(String::as_str).collect();
        let columns = [first_columns, &factor_columns, last_columns].concat();
        let last_keys = last_columns.iter().take(last_key_count);
        let key_columns = first_columns.iter().chain(last_keys).copied();
        TableSchema {
            name,
            columns: columns.into_iter().map(str::to_owned).collect(),
            key_columns: key_columns.map(str::to_owned).collect(),
            factor_columns: self.factor_columns.clone(),
        }
    }

    /// Writes the joint table `schema`, matching each run's columns by name. A column that a run
    /// lacks is empty. Creates no file if no run has the table.
    pub fn write_joint_table(&self, schema: &TableSchema, path: &Path) -> Result<()> {
        let (table, result_columns) = self
            .joint_tables
            .iter()
            .find(|(table, _)| table.file_name() == schema.name)
            .expect("the schema is that of a joint table");
        if result_columns.is_empty() {
            return Ok(());
        }
        let mut writer = CsvWriter::create(path, &schema.columns)?;
        for batch in self.runs.runs.chunks(RUNS_PER_BATCH) {
            let read_rows = |run: &LeafRun| self.reader.read_rows(*table, run);
            let sources: Vec<_> = batch.par_iter().map(read_rows).collect();
            for (run, source) in batch.iter().zip(sources) {
                let source = source?;
                let find_column = |name| source.columns.iter().position(|column| column == name);
                let indices: Vec<_> = result_columns.iter().map(find_column).collect();
                let leading_cells = run.format_leading_cells();
                for row in &source.rows {
                    let cells = indices.iter().map(|&index| row.get(index?));
                    writer.write_row((&leading_cells, Vec::from_iter(cells)))?;
                }
            }
        }
        writer.flush()
    }
}
