//! Counts one recording's visits to each state, and its transitions.

use corral_kmeans::NO_CLUSTER;

use super::timeline::WindowTime;

/// One recording's time in one state.
#[derive(Clone, Default)]
pub struct StateTotals {
    pub window_count: u64,
    /// The number of runs of consecutive windows.
    pub visit_count: u64,
    /// `None` if the state has no windows, or the sample rate is unknown.
    pub seconds: Option<f64>,
}

/// How one recording moves between states.
pub struct Dynamics {
    /// The index of each window's visit. `None` for a window without a state.
    pub visits: Vec<Option<u64>>,
    pub states: Vec<StateTotals>,
    /// The number of consecutive pairs of windows, indexed by `from * state_count + to`.
    pub transition_counts: Vec<i64>,
}

impl Dynamics {
    /// `labels` has the state of each of `windows`. A window without a state counts as a gap.
    pub fn compute(labels: &[u8], windows: &[WindowTime], state_count: usize) -> Self {
        let mut dynamics = Self {
            visits: Vec::with_capacity(labels.len()),
            states: vec![StateTotals::default(); state_count],
            transition_counts: vec![0; state_count * state_count],
        };
        let mut visit_count = 0;
        let mut previous_state = None;
        for (&label, window) in labels.iter().zip(windows) {
            if label == NO_CLUSTER || !window.is_continuation {
                previous_state = None;
            }
            if label == NO_CLUSTER {
                dynamics.visits.push(None);
                continue;
            }
            let state = usize::from(label);
            let totals = &mut dynamics.states[state];
            totals.window_count += 1;
            if let Some(seconds) = window.dwell_seconds {
                *totals.seconds.get_or_insert_default() += seconds;
            }
            if previous_state != Some(state) {
                totals.visit_count += 1;
                visit_count += 1;
            }
            if let Some(previous_state) = previous_state {
                dynamics.transition_counts[previous_state * state_count + state] += 1;
            }
            dynamics.visits.push(Some(visit_count - 1));
            previous_state = Some(state);
        }
        dynamics
    }

    /// Divides each row of the counts by its sum. A row without transitions is NaN.
    pub fn compute_transition_probabilities(&self) -> Vec<f64> {
        let mut probabilities = Vec::new();
        for row in self.transition_counts.chunks(self.states.len()) {
            let total: i64 = row.iter().sum();
            probabilities.extend(row.iter().map(|&count| match total {
                0 => f64::NAN,
                _ => count as f64 / total as f64,
            }));
        }
        probabilities
    }
}
