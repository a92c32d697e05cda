//! Polling with a timeout.
//!
//! On a slow or heavily loaded machine, set `CORRAL_TEST_TIMEOUT_FACTOR` to multiply every timeout.

use std::time::{Duration, Instant};

/// Twice the lease timeout, which is the longest interval that a test waits out.
const CONDITION_TIMEOUT: Duration = corral_proto::LEASE_TIMEOUT.saturating_mul(2);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Polls `condition` until it is true. Panics with `description` after [`CONDITION_TIMEOUT`].
#[track_caller]
pub fn wait_until(description: &str, condition: impl FnMut() -> bool) {
    wait_until_within(CONDITION_TIMEOUT, description, condition);
}

/// Polls `condition` until it is true. Panics with `description` after `timeout`.
#[track_caller]
pub fn wait_until_within(
    timeout: Duration,
    description: &str,
    mut condition: impl FnMut() -> bool,
) {
    let timeout = timeout.mul_f64(read_timeout_factor());
    let deadline = Instant::now() + timeout;
    while !condition() {
        assert!(
            Instant::now() < deadline,
            "timed out after {timeout:?} waiting until {description}"
        );
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn read_timeout_factor() -> f64 {
    match std::env::var("CORRAL_TEST_TIMEOUT_FACTOR") {
        Ok(text) => text.parse().unwrap_or_else(|_| {
            panic!("CORRAL_TEST_TIMEOUT_FACTOR is {text:?}, expected a number")
        }),
        Err(_) => 1.0,
    }
}
