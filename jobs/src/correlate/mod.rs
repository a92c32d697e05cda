//! `corral correlate`: a measure, such as Pearson's r, of every channel pair in every window.
//!
//! On the coordinator:
//! 1. `settings` checks the request against the recording, and derives the `windows` and the
//!    `spec` that agents receive.
//! 2. `partition_plan` divides the work, and `layout` says where each part's data is.
//! 3. `job` builds the `stages`, and at the end writes the `tables`. `live` does the same for a
//!    recording that is still being written.
//!
//! With `cleaning`, a first stage writes the recording that the others read. A `seed_map` is a job
//! of its own.
//!
//! On an agent, `stages` registers one kernel for each stage. The kernels read frames through
//! `sample_reader`, and evaluate the measure with `additive` or `full_window`.

mod across_trials;
mod activity_tables;
mod additive;
mod baseline;
mod bound;
mod burst_options;
mod cleaning;
mod conditions;
mod describe;
mod drift;
mod events;
mod excluded_channels;
mod frame_buffer;
mod frame_clock;
mod frame_ranges;
mod full_window;
mod growing_input;
mod input_checksum;
mod inputs;
mod job;
mod layout;
mod length;
mod live;
mod measure;
mod memory;
mod operators;
mod partition_plan;
mod preprocess;
mod preprocess_envelope;
mod preprocess_envelope_grid;
mod preprocess_filter;
mod preprocess_plan;
mod preprocessor;
mod reference;
mod sample;
mod sample_reader;
mod screening;
mod seed_map;
mod settings;
mod significance;
mod span;
mod spatial_plan;
mod spec;
mod spectral;
mod spectral_plan;
mod spike_band;
mod spike_detection;
mod spike_quality;
mod spike_tables;
mod spike_waveforms;
mod stages;
mod stored_reference;
mod sums_builder;
mod tables;
mod tiling;
mod time_span;
mod window_encoder;
mod window_loader;
mod windows;

pub use corral_measures::{
    FrequencyBand, MeasureKind, Polarity, SpectralOptions, SpikeOptions, SurrogateMethod, Taper,
};

pub use self::burst_options::{BurstOptions, DEFAULT_BURST_OPTIONS};
pub use self::cleaning::options::CleaningOptions;
pub use self::events::{EventOptions, EventSource};
pub(crate) use self::job::CorrelateJob;
pub use self::length::Length;
pub(crate) use self::length::SampleRate;
pub(crate) use self::live::LiveCorrelateJob;
pub use self::measure::{MeasureOptions, parse_taper};
pub use self::preprocess::PreprocessOptions;
pub(crate) use self::seed_map::job::SeedMapJob;
pub(crate) use self::seed_map::kernels::SeedMapSpec;
pub use self::settings::CorrelateSettings;
pub(crate) use self::spec::CorrelateSpec;
pub(crate) use self::stages::{BAND_INDEPENDENT_STAGES, DT_INDEPENDENT_STAGES};
pub(crate) use self::tables::CENSORED_COLUMN;
