//! Network analysis: selects edges from a correlation matrix, and computes graph metrics.
//!
//! [`EdgeRule::build_network`] turns a matrix into a [`Network`], and
//! [`MetricOptions::compute_metrics`] measures it. This crate opens no file: the lists of a large
//! network move to temporary files that its [`Workspace`] provides.
//!
//! A network gives the same bytes on every machine: sums have a fixed order, and random number
//! generators are seeded.

mod adjacency_list;
mod bitset;
mod communities;
mod cost;
mod distance_profile;
mod edge_rule;
mod graph;
mod histogram;
mod means;
mod metric;
mod metrics;
mod motifs;
mod node_roles;
mod paths;
mod plane_wave;
mod random_graphs;
mod rich_club;
mod significance;
mod small_world;
mod spill_list;
mod tile_details;
mod tile_merger;
mod triangles;
mod weighted_paths;

pub use distance_profile::{DistanceBin, DistanceProfile};
pub use edge_rule::{Edge, EdgeCriterion, EdgeRule, Network};
pub use histogram::HISTOGRAM_BIN_COUNT;
pub use means::{compute_channel_means, compute_channel_sums, encode_channel_sum};
pub use metric::{Metric, RICH_CLUB_NAME};
pub use metrics::{MetricOptions, MetricValues};
pub use plane_wave::{PlaneWave, PlaneWaveFitter, Position};
pub use significance::PValueCount;
pub use spill_list::{SpillList, Workspace};
pub use tile_details::{EdgeDetails, TileDetails};
pub use tile_merger::{MergedEdges, TileMerger};
