//! Integration tests: each runs the `corral` executable in a temporary directory.
//!
//! `harness`, `oracle` and `raw_client` are helpers. Every other module holds tests.

mod agents;
mod bad_input;
mod chaos;
mod conditioning;
mod config;
mod copy;
mod copy_companions;
mod correlate;
mod damage;
mod eviction;
mod faults;
mod file_systems;
mod fmri;
mod formats;
mod harness;
mod install;
mod limits;
mod live;
mod measures;
mod networks;
mod oracle;
mod placement;
mod pools;
mod publishing;
mod raw_client;
mod real_data;
mod released;
mod resume;
mod run;
mod run_control;
mod run_failures;
mod run_records;
mod security;
mod seismic;
mod spikes;
mod static_builds;
mod store_links;
mod stores;
mod study;
mod study_changes;
mod text;
mod tiles;
