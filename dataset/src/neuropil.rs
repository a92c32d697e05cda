//! Subtracts suite2p's neuropil traces from those of its cells.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_common::bail_usage;

use crate::channel::Channel;
use crate::dataset::{Dataset, Shape};
use crate::dtype::Dtype;
use crate::file_opener::FileOpener;
use crate::finding::FindingKind;
use crate::formats::open_stream;
use crate::read_options::ReadOptions;
use crate::storage::{ColumnSelection, Table};
use crate::stream::{Stream, StreamInfo};

/// suite2p's own default.
const DEFAULT_NEUROPIL_FACTOR: f64 = 0.7;

/// The neuropil around each ROI, and the factor with which it is subtracted.
pub struct Neuropil {
    table: Arc<dyn Table>,
    factor: f64,
}

/// Which of a file's streams was opened.
pub struct StreamChoice<'a> {
    pub format_name: &'a str,
    pub name: Option<&'a str>,
    pub available_streams: &'a [StreamInfo],
}

impl Neuropil {
    /// Opens the neuropil of the traces in `stream`, if `options` subtract it.
    pub fn open(
        path: &Path,
        options: &ReadOptions,
        opener: &FileOpener,
        choice: &StreamChoice,
        stream: &mut Stream,
    ) -> Result<Option<Self>> {
        let default_factor = options
            .prefers_neuropil_subtraction
            .then_some(DEFAULT_NEUROPIL_FACTOR);
        let Some(factor) = options.neuropil_factor.or(default_factor) else {
            return Ok(None);
        };
        if factor == 0.0 {
            return Ok(None);
        }
        let mut neuropil_options = options.clone();
        let mut neuropil_path = None;
        if let Some(name) = choice.name {
            let neuropil_name = convert_name(name).unwrap_or_else(|| format!("{name}/Fneu"));
            if choice
                .available_streams
                .iter()
                .any(|stream| stream.name == neuropil_name)
            {
                neuropil_options.stream = Some(neuropil_name);
                neuropil_path = Some(path.to_owned());
            }
        } else if choice.format_name == "suite2p" {
            let name = convert_name(&path.file_stem().unwrap_or_default().to_string_lossy());
            let sibling = name.map(|name| path.with_file_name(format!("{name}.npy")));
            neuropil_path = sibling.filter(|sibling| opener.read_identity(sibling).is_ok());
        }
        let Some(neuropil_path) = neuropil_path else {
            if options.neuropil_factor.is_some() {
                bail_usage!(
                    "--neuropil needs suite2p's traces F, with Fneu beside them, which {} lacks\n  \
                     help: leave it out",
                    path.display()
                );
            }
            return Ok(None);
        };
        let table = open_stream(opener, &neuropil_path, &neuropil_options)?
            .stream
            .table;
        let [size, expected_size] = [&table, &stream.table]
            .map(|table| [table.layout().column_count as u64, table.layout().row_count]);
        ensure!(
            size == expected_size,
            "the neuropil of {} has the shape {size:?}, and its traces have {expected_size:?}",
            path.display()
        );
        if options.neuropil_factor.is_none() {
            let message =
                format!("{factor} times the neuropil is subtracted; --neuropil sets that factor");
            stream.add_finding(FindingKind::Assumption, message);
        }
        Ok(Some(Self { table, factor }))
    }

    /// Returns `traces`, whose columns are `channels`, minus their neuropil.
    pub fn subtract_from(self, traces: Arc<dyn Dataset>, channels: &[Channel]) -> Arc<dyn Dataset> {
        let columns = channels.iter().map(|channel| channel.column);
        Arc::new(CorrectedTraces {
            traces,
            neuropil: Arc::new(ColumnSelection::from_columns(self.table, columns)),
            factor: self.factor,
        })
    }
}

/// Returns the name of the neuropil of the fluorescence `name`, such as `plane0/F_chan2`.
fn convert_name(name: &str) -> Option<String> {
    ["", "_chan2"].into_iter().find_map(|suffix| {
        let prefix = name.strip_suffix(suffix)?.strip_suffix('F')?;
        Some(format!("{prefix}Fneu{suffix}"))
    })
}

/// A dataset of `float64` differences.
struct CorrectedTraces {
    traces: Arc<dyn Dataset>,
    neuropil: Arc<dyn Dataset>,
    factor: f64,
}

impl Dataset for CorrectedTraces {
    fn shape(&self) -> Shape {
        Shape {
            dtype: Dtype::Float64,
            ..self.traces.shape()
        }
    }

    fn read_rows(&self, rows: Range<u64>, output: &mut [u8]) -> Result<()> {
        let traces = self.traces.read_f64(rows.clone())?;
        let neuropil = self.neuropil.read_f64(rows)?;
        let (values, _) = output.as_chunks_mut();
        for ((value, trace), neuropil) in values.iter_mut().zip(traces).zip(neuropil) {
            *value = (trace - self.factor * neuropil).to_le_bytes();
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        self.traces.efficient_row_count()
    }

    fn chunk_rows(&self) -> u64 {
        self.traces.chunk_rows()
    }

    fn select_columns(&self, columns: Range<usize>) -> Option<Arc<dyn Dataset>> {
        Some(Arc::new(Self {
            traces: self.traces.select_columns(columns.clone())?,
            neuropil: self.neuropil.select_columns(columns)?,
            factor: self.factor,
        }))
    }
}
