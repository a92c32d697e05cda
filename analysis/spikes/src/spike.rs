//! The representation of spikes.

/// A spike as `[time, channel]`. Lists of spikes are sorted by time.
pub type Spike = [u64; 2];

/// Delays each spike by its channel's entry in `shifts`, modulo `window_length`, and writes the
/// sorted result to `shifted`. Times and shifts must be less than `window_length`.
pub fn shift_circularly(
    spikes: &[Spike],
    shifts: &[u64],
    window_length: u64,
    shifted: &mut Vec<Spike>,
) {
    shifted.clear();
    shifted.extend(spikes.iter().map(|&[time, channel]| {
        let delayed = time + shifts[channel as usize];
        let wrapped = if delayed < window_length {
            delayed
        } else {
            delayed - window_length
        };
        [wrapped, channel]
    }));
    shifted.sort_unstable_by_key(|&[time, _]| time);
}
