//! Decides which of a job's operators run at the store that holds its input.
//!
//! A job describes its work as a chain of [`Operator`]s, the first of which reads the data. The
//! [`Planner`] cuts the chain where the estimated run time is lowest: operators up to the cut run
//! at the store, and the rest run on this machine and its pool.

mod chain;
mod diagram;
mod planner;

pub(crate) use self::chain::{Operator, OperatorChain};
pub(crate) use self::diagram::{format_link, format_site};
pub use self::planner::Planner;
