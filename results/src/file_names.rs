//! The names of the result files of `corral correlate` and `corral networks`.

/// The correlation of each pair in each window: float32, `(windows, pairs)`.
pub const CORRELATIONS_FILE: &str = "correlations.npy";
/// The lag of each pair's peak in each window: int32, `(windows, pairs)`.
pub const LAGS_FILE: &str = "lags.npy";
/// The p-value of each pair in each window: float32, `(windows, pairs)`.
pub const P_VALUES_FILE: &str = "p_values.npy";
/// The value of each pair at each frequency in each window: float32, `(windows, frequencies, pairs)`.
pub const SPECTRA_FILE: &str = "spectra.npy";
/// One row for each of those frequencies.
pub const FREQUENCIES_FILE: &str = "frequencies.csv";
/// The only column of [`FREQUENCIES_FILE`].
pub const FREQUENCY_COLUMN: &str = "frequency_hz";
/// One row for each window.
pub const WINDOWS_FILE: &str = "windows.csv";
/// One row for each channel.
pub const CHANNELS_FILE: &str = "channels.csv";
/// One row with the firing rates and the burst statistics of a run on spikes.
pub const ACTIVITY_FILE: &str = "activity.csv";
/// One row for each network burst.
pub const BURSTS_FILE: &str = "bursts.csv";
/// One row for each burst of each channel.
pub const CHANNEL_BURSTS_FILE: &str = "channel_bursts.csv";
/// The mean correlation of each pair over all windows.
pub const MEAN_FILE: &str = "mean.npy";
/// One row for each condition and time from the event.
pub const CONDITIONS_FILE: &str = "conditions.csv";
/// The mean of each pair over the windows of each row of [`CONDITIONS_FILE`]: float32, `(rows, pairs)`.
pub const CONDITION_MEANS_FILE: &str = "condition_means.npy";
/// The edges of every window's network, concatenated.
pub const EDGES_FILE: &str = "edges.npy";
/// The index of each window's first edge, followed by the total edge count.
pub const EDGE_OFFSETS_FILE: &str = "edge_offsets.npy";
/// The lag of each edge.
pub const EDGE_LAGS_FILE: &str = "edge_lags.npy";
/// One row of network metrics for each window.
pub const METRICS_FILE: &str = "metrics.csv";
/// One row for each window, with the plane wave that fits its edges' lags.
pub const WAVES_FILE: &str = "waves.csv";
/// One row for each bin of the distance between channels.
pub const DISTANCE_FILE: &str = "distance.csv";
