//! The result files of a run: their names and formats, a lazy reader ([`RunResults`]), and
//! conversion to other formats ([`export`]).

mod conditions;
mod edge_codec;
pub mod export;
mod file_names;
pub mod fmri;
pub mod npy;
mod run_results;
mod run_set;
pub mod seismic;
pub mod series;
mod spatial;
mod spectra;
pub mod states;
pub mod table;
mod variants;

pub use conditions::{CONDITION_COLUMNS, ConditionRecord, ConditionResults, WINDOW_EVENT_COLUMNS};
pub use edge_codec::EdgeCodec;
pub use file_names::*;
pub use run_results::{
    ChannelRecord, FindingRecord, ResultMetadata, RunResults, WindowRecord, get_diagonal_value,
    read_results_manifest,
};
pub use run_set::{
    FACTOR_PREFIX, FAILURES_FILE, LeafRun, RECORDING_COLUMN, RECORDINGS_FILE, RunSet, SUMMARY_FILE,
};
pub use spatial::{DistanceRecord, WaveRecord};
pub use spectra::SpectraResults;
pub use variants::{VariantRecord, list_variant_directories};
