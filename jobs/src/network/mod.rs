//! Builds a network from each window's matrix.
//!
//! `corral correlate` can do this as it computes the matrices. `corral networks` does only this,
//! from the matrices of an earlier run. Agents encode one record for each window (`encoder`), and
//! the coordinator copies the records into the result files (`files`).

mod encoder;
mod files;
mod job;
mod mean;
mod options;
mod stage;

pub(crate) use self::encoder::{
    NetworkEncoder, PairValues, compute_max_record_bytes, compute_record_header_bytes,
    run_in_workspace,
};
pub(crate) use self::files::NetworkFiles;
pub use self::job::NetworksSettings;
pub(crate) use self::job::{NetworksJob, add_array_input};
pub(crate) use self::mean::{
    MatrixFile, MeanKernel, MeanStage, ValueReader, create_value_reader, describe_mean_file,
    write_mean_file,
};
pub use self::options::NetworkOptions;
pub(crate) use self::stage::{NetworksSpec, TARGET_PARTITION_COUNT, choose_windows_per_partition};
