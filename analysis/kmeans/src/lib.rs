//! k-means clustering: greedy k-means++, followed by Lloyd's algorithm.
//!
//! The algorithm runs on two kinds of storage:
//!
//! | Type | For | Method |
//! |---|---|---|
//! | [`PointSet`] | Many points with few coordinates, in memory | Vectorises across points |
//! | [`StreamedPoints`] | Long rows that need not fit in memory, and may contain NaN | Vectorises along a row, and skips the rows that cannot change cluster |
//!
//! This crate opens no file and starts no thread. Its results are the same on every CPU.

mod arithmetic;
mod cluster_sums;
mod clustering;
mod lloyd;
mod point_set;
mod points;
mod row_statistics;
mod rows;
mod seeding;
mod streamed_assignment;
mod streamed_points;
#[cfg(test)]
mod tests;

pub use clustering::{Clustering, MAX_CLUSTER_COUNT, NO_CLUSTER};
pub use point_set::PointSet;
pub use row_statistics::RowStatistics;
pub use rows::{RowReader, RowShape};
pub use streamed_points::{StreamedFit, StreamedPoints};
