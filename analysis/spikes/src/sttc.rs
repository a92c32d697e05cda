//! Cutts and Eglen's spike time tiling coefficient (STTC).
//!
//! One sweep over all spikes serves every pair. Each spike updates the counts of only those
//! channels that have a spike within the coincidence tolerance.

use corral_common::TileShape;

use crate::spike::Spike;

/// Writes the STTC of each pair of `shape` to `coefficients`. Pairs with a channel that has no
/// spikes are NaN.
///
/// Spike times must be in `0..window_length`. Two spikes coincide if they are at most `tolerance`
/// frames apart (Δt in the paper).
pub fn compute_sttc(
    spikes: &[Spike],
    shape: TileShape,
    window_length: u64,
    tolerance: u64,
    coefficients: &mut [f64],
) {
    let channel_count = shape.channel_count();
    let tolerance = tolerance.min(window_length);
    let mut trains = vec![TrainStats::default(); channel_count];
    // Element (a, b) is the number of spikes of channel a that coincide with any of channel b.
    let mut coincidence_counts = vec![0_u32; channel_count * channel_count];
    let mut active = ActiveChannels::new(channel_count);
    let mut entering = spikes.iter().peekable();
    let mut leaving = spikes.iter().peekable();
    for &[time, channel] in spikes {
        while let Some(&[_, other]) =
            entering.next_if(|&&[other_time, _]| other_time <= time + tolerance)
        {
            active.add_spike(other as usize);
        }
        while let Some(&[_, other]) =
            leaving.next_if(|&&[other_time, _]| other_time + tolerance < time)
        {
            active.remove_spike(other as usize);
        }
        let row = &mut coincidence_counts[channel as usize * channel_count..][..channel_count];
        for &other in &active.channels {
            row[other] += 1;
        }

        trains[channel as usize].add_spike(time, tolerance, window_length);
    }

    let compute_term = |a: usize, b: usize| {
        let coincident =
            f64::from(coincidence_counts[a * channel_count + b]) / f64::from(trains[a].spike_count);
        let tiled = trains[b].tiled_frames as f64 / window_length as f64;
        compute_sttc_term(coincident, tiled)
    };
    for (a, columns, first_pair) in shape.rows() {
        for (coefficient, b) in coefficients[first_pair..].iter_mut().zip(columns) {
            *coefficient = (compute_term(a, b) + compute_term(b, a)) / 2.0;
        }
    }
}

/// Returns (P - T) / (1 - PT). P is the fraction of one train's spikes that are `coincident` with a
/// spike of the other, and T is the fraction of the window that is `tiled` by the other.
#[inline(always)]
pub(crate) fn compute_sttc_term(coincident: f64, tiled: f64) -> f64 {
    if coincident * tiled == 1.0 {
        1.0
    } else {
        (coincident - tiled) / (1.0 - coincident * tiled)
    }
}

/// Running totals for one channel. A *tile* is the interval within the tolerance of one spike.
#[derive(Clone, Default)]
pub(crate) struct TrainStats {
    pub spike_count: u32,
    /// The length of the union of the tiles.
    pub tiled_frames: u64,
    last_tile_end: u64,
}

impl TrainStats {
    /// Adds the channel's next spike.
    pub fn add_spike(&mut self, time: u64, tolerance: u64, window_length: u64) {
        let tile_start = time.saturating_sub(tolerance).max(self.last_tile_end);
        let tile_end = window_length.min(time + tolerance);
        self.spike_count += 1;
        self.tiled_frames += tile_end - tile_start;
        self.last_tile_end = tile_end;
    }
}

/// The set of channels that have a spike within the tolerance of the sweep's current time.
struct ActiveChannels {
    /// The members, in no particular order.
    channels: Vec<usize>,
    /// For each channel, its number of spikes within the tolerance.
    spike_counts: Vec<u32>,
    /// For each member, its index in `channels`.
    member_indices: Vec<usize>,
}

impl ActiveChannels {
    fn new(channel_count: usize) -> Self {
        Self {
            channels: Vec::new(),
            spike_counts: vec![0; channel_count],
            member_indices: vec![0; channel_count],
        }
    }

    fn add_spike(&mut self, channel: usize) {
        self.spike_counts[channel] += 1;
        if self.spike_counts[channel] == 1 {
            self.member_indices[channel] = self.channels.len();
            self.channels.push(channel);
        }
    }

    fn remove_spike(&mut self, channel: usize) {
        self.spike_counts[channel] -= 1;
        if self.spike_counts[channel] == 0 {
            let index = self.member_indices[channel];
            let last_member = self.channels[self.channels.len() - 1];
            self.member_indices[last_member] = index;
            self.channels.swap_remove(index);
        }
    }
}
