//! Firing rates and bursts of spike trains. This crate performs no I/O.
//!
//! Times are integer frame indices, and rates are per frame unless their name has a unit. The
//! transcendental functions are those of `libm`, so every platform chooses the same thresholds.

mod activity;
mod background;
mod bounds;
mod burst;
mod channel_bursts;
mod network_bursts;
mod poisson;
mod settings;
mod spike_list;
mod statistics;
#[cfg(test)]
mod tests;

pub use activity::{Activity, ChannelActivity, analyze_activity};
pub use burst::Burst;
pub use network_bursts::{NetworkBurst, NetworkBursts};
pub use settings::{ActivitySettings, BurstSettings};
pub use spike_list::{InvalidSpike, SpikeList};
pub use statistics::{BurstStatistics, RateStatistics};
