//! How often a Poisson process satisfies the ISI_N criterion.

/// Consecutive candidates for an automatic threshold differ by this factor: 0.05 decades.
const THRESHOLD_RATIO: f64 = 0.891_250_938_133_745_5;

/// A stationary Poisson process.
#[derive(Clone, Copy)]
pub struct PoissonProcess {
    /// In spikes per frame.
    pub rate: f64,
    /// The observed time.
    pub frame_count: u64,
}

impl PoissonProcess {
    /// Returns an upper bound on the expected number of runs of `spike_count` consecutive spikes
    /// that span less than `span_frames`.
    pub fn bound_run_count(self, spike_count: usize, span_frames: u64) -> f64 {
        let probability = bound_upper_tail(self.rate * span_frames as f64, spike_count - 1);
        self.rate * self.frame_count as f64 * probability
    }
}

/// Bounds the probability that a Poisson variable with this `mean` is at least `count`, by the
/// geometric series that starts with the first term of the tail.
fn bound_upper_tail(mean: f64, count: usize) -> f64 {
    let count = count as f64;
    if count <= mean {
        return 1.0;
    }
    let first_term = libm::exp(count * libm::log(mean) - mean - libm::lgamma(count + 1.0));
    (first_term / (1.0 - mean / (count + 1.0))).min(1.0)
}

/// Yields the candidates for an automatic threshold, from `max_frames` down to one frame.
pub fn iterate_thresholds(max_frames: u64) -> impl Iterator<Item = u64> {
    let shorten = |&frames: &u64| Some((frames as f64 * THRESHOLD_RATIO) as u64);
    std::iter::successors(Some(max_frames), shorten).take_while(|&frames| frames > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tail_bound_is_slightly_above_the_exact_probability() {
        let exact = 1.0 - (-0.5_f64).exp() * (1.0 + 0.5 + 0.125 + 0.125 / 6.0);
        let bound = bound_upper_tail(0.5, 4);
        assert!(exact <= bound && bound < 1.01 * exact, "{bound} {exact}");
        assert_eq!(bound_upper_tail(0.0, 4), 0.0);
        assert_eq!(bound_upper_tail(4.0, 4), 1.0);
    }
}
