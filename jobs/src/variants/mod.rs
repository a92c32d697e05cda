//! A job with several values of one parameter. Each value is a *variant*: the ordinary job with that
//! value, [nested](crate::nested) so that it publishes an ordinary run in a subdirectory.
//!
//! `job` is the mechanism. `correlate` and `networks` say which parameter varies, and what its
//! variants share.

mod correlate;
mod job;
mod naming;
mod networks;
mod states;

pub(crate) use self::correlate::{create_correlate_job, create_correlate_job_for_recording};
pub(crate) use self::naming::round_value;
pub(crate) use self::networks::create_networks_job;
pub(crate) use self::states::create_states_job;
