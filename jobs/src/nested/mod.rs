//! Runs several jobs as one. Each is a [`Member`], whose subdirectory ends up as a complete run.
//!
//! A study has a member for each recording, and a job with variants has one for each value of a
//! parameter. Stage `i` of the enclosing job holds stage `i` of every member. A member's job does
//! not know that it is nested, and may have members itself.

mod jobs;
mod kernel;
mod member;
mod numbering;
mod stage;

pub(crate) use self::jobs::NestedJobs;
pub(crate) use self::kernel::NestedSpec;
pub(crate) use self::member::{Member, Sharing};
pub(crate) use self::numbering::PartitionNumbering;
