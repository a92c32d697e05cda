//! Reads the values at each frequency, of a run with `--keep-spectra`.

use anyhow::{Context, Result, ensure};
use corral_common::count_pairs;

use crate::file_names::{FREQUENCIES_FILE, FREQUENCY_COLUMN, SPECTRA_FILE};
use crate::npy::NpyFile;
use crate::run_results::RunResults;
use crate::table::read_columns;

/// `spectra.npy` and `frequencies.csv`.
pub struct SpectraResults {
    /// The frequency of each bin, in ascending order.
    pub frequencies_hz: Vec<f64>,
    pair_count: u64,
    array: NpyFile,
}

impl SpectraResults {
    /// Returns `None` if the run kept no spectra.
    pub fn open(results: &RunResults) -> Result<Option<Self>> {
        let Some(array) = NpyFile::open(&results.directory.join(SPECTRA_FILE))? else {
            return Ok(None);
        };
        let path = results.directory.join(FREQUENCIES_FILE);
        let mut columns = read_columns(&path)?.into_iter();
        let (_, frequencies_hz) = columns
            .find(|(name, _)| name == FREQUENCY_COLUMN)
            .with_context(|| format!("{} has no column {FREQUENCY_COLUMN}", path.display()))?;
        ensure!(
            frequencies_hz.is_sorted(),
            "{} was sorted or edited: its frequencies do not ascend\n  \
             help: repeat the run's command to restore it",
            path.display()
        );
        let window_count = results.windows.len() as u64;
        let pair_count = count_pairs(results.channels.len()) as u64;
        let expected_shape = [window_count, frequencies_hz.len() as u64, pair_count];
        // A live run may have appended windows since `results` was opened.
        ensure!(
            array.shape.first() >= Some(&window_count) && array.shape[1..] == expected_shape[1..],
            "{} has the shape {:?} instead of {expected_shape:?}",
            array.path.display(),
            array.shape
        );
        Ok(Some(Self {
            frequencies_hz,
            pair_count,
            array,
        }))
    }

    /// Reads the value of each pair at one frequency of one window.
    pub fn read_matrix(&self, window_index: usize, bin_index: usize) -> Result<Vec<f32>> {
        let start = (window_index * self.frequencies_hz.len() + bin_index) as u64 * self.pair_count;
        self.array.read_values(start..start + self.pair_count)
    }
}
