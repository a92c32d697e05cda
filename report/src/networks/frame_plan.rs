//! Chooses the windows whose networks a page holds, and how much of each.

use super::window_reader::WindowStatistics;
use crate::encoding::count_decoded_bytes;
use crate::mean_matrix::{MAX_MATRIX_ROWS, count_matrix_bytes};

const MAX_FRAMES: usize = 10_000;
/// Detail is reduced until this many frames fit.
const MIN_FRAMES: usize = 150;
/// An upper bound on a frame's keys, times and counts, excluding its label.
const FRAME_OVERHEAD_BYTES: usize = 180;
/// The levels of detail, from the highest. The first is used only if every window fits.
const DETAIL_LEVELS: [FrameDetail; 4] = [
    FrameDetail {
        max_matrix_rows: MAX_MATRIX_ROWS,
        max_edge_count: 200_000,
        max_node_arrays: usize::MAX,
    },
    FrameDetail {
        max_matrix_rows: 512,
        max_edge_count: 5000,
        max_node_arrays: usize::MAX,
    },
    FrameDetail {
        max_matrix_rows: 128,
        max_edge_count: 5000,
        max_node_arrays: 2,
    },
    FrameDetail {
        max_matrix_rows: 64,
        max_edge_count: 5000,
        max_node_arrays: 1,
    },
];

/// The limits on the contents of one frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameDetail {
    /// It is 0 if a frame has no matrix.
    pub max_matrix_rows: usize,
    pub max_edge_count: usize,
    /// The number of values that each node has, of which the first is its mean.
    pub max_node_arrays: usize,
}

/// The sizes from which those of a run's frames follow.
pub struct FrameSizes {
    pub node_count: usize,
    pub node_array_count: usize,
    pub bytes_per_edge: usize,
    /// The size of the longest label of a window.
    pub label_bytes: usize,
}

impl FrameSizes {
    fn count_frame_bytes(&self, detail: FrameDetail, edge_count: usize) -> usize {
        let node_value_count = self.node_count * self.node_array_count.min(detail.max_node_arrays);
        FRAME_OVERHEAD_BYTES
            + self.label_bytes
            + size_of::<f32>() * node_value_count
            + count_matrix_bytes(self.node_count.min(detail.max_matrix_rows))
            + self.bytes_per_edge * edge_count.min(detail.max_edge_count)
    }

    /// Returns the number of frames that fit in `max_bytes`, whichever windows they are.
    fn count_frames(&self, detail: FrameDetail, edge_counts: &[usize], max_bytes: usize) -> usize {
        let sizes = edge_counts
            .iter()
            .map(|&count| self.count_frame_bytes(detail, count));
        if sizes.clone().sum::<usize>() <= max_bytes {
            return edge_counts.len();
        }
        max_bytes / sizes.max().unwrap_or(1)
    }
}

/// Returns the detail and the windows of frames that take at most `max_bytes` of a page. There is at
/// least one window, with its nodes, whatever `max_bytes` is.
pub fn plan_frames(
    sizes: &FrameSizes,
    statistics: &WindowStatistics,
    max_bytes: usize,
) -> (FrameDetail, Vec<usize>) {
    let max_bytes = count_decoded_bytes(max_bytes);
    let edge_counts = &statistics.edge_counts;
    let [highest, .., mut detail] = DETAIL_LEVELS;
    for level in DETAIL_LEVELS {
        let min_frame_count = if level == highest {
            MAX_FRAMES
        } else {
            MIN_FRAMES
        };
        if sizes.count_frames(level, edge_counts, max_bytes)
            >= min_frame_count.min(edge_counts.len())
        {
            detail = level;
            break;
        }
    }
    let spare_bytes = max_bytes.saturating_sub(sizes.count_frame_bytes(detail, 0));
    detail.max_edge_count = detail
        .max_edge_count
        .min(spare_bytes / sizes.bytes_per_edge);
    let frame_count = sizes
        .count_frames(detail, edge_counts, max_bytes)
        .clamp(1, MAX_FRAMES);
    (detail, select_peak_windows(statistics, frame_count))
}

/// Divides the windows into intervals, and returns the one with the most edges in each, so that no
/// brief event is lost. Three or more also include the first and the last window.
fn select_peak_windows(statistics: &WindowStatistics, max_count: usize) -> Vec<usize> {
    let window_count = statistics.edge_counts.len();
    if window_count <= max_count {
        return (0..window_count).collect();
    }
    let mut windows = if max_count >= 3 {
        vec![0, window_count - 1]
    } else {
        Vec::new()
    };
    let interval_count = max_count - windows.len();
    for interval in 0..interval_count {
        let [start, end] =
            [interval, interval + 1].map(|bound| bound * window_count / interval_count);
        windows.extend((start..end).max_by(|&a, &b| {
            let [mean_a, mean_b] = [a, b].map(|index| statistics.means[index].abs().max(0.0));
            let edge_order = statistics.edge_counts[a].cmp(&statistics.edge_counts[b]);
            edge_order.then(mean_a.total_cmp(&mean_b))
        }));
    }
    windows.sort_unstable();
    windows.dedup();
    windows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_statistics(edge_counts: Vec<usize>) -> WindowStatistics {
        WindowStatistics {
            means: vec![0.0; edge_counts.len()],
            edge_counts,
            node_counts: Vec::new(),
            nan_window_counts: Vec::new(),
        }
    }

    #[test]
    fn selected_windows_include_both_ends_and_every_isolated_peak() {
        let mut edge_counts = vec![0; 6000];
        for peak in [1001, 3002, 5003] {
            edge_counts[peak] = 66;
        }
        let windows = select_peak_windows(&create_statistics(edge_counts), 20);
        assert!(windows.len() <= 20);
        for expected in [0, 1001, 3002, 5003, 5999] {
            assert!(
                windows.contains(&expected),
                "{expected} is not in {windows:?}"
            );
        }
    }

    #[test]
    fn frames_fit_their_budget_and_have_full_detail_if_they_are_few() {
        let sizes = FrameSizes {
            node_count: 4096,
            node_array_count: 4,
            bytes_per_edge: 6,
            label_bytes: 0,
        };
        for max_bytes in [50_000, 1_000_000, 12_000_000] {
            for window_count in [1, 100, 100_000] {
                let statistics = create_statistics(vec![1_000_000; window_count]);
                let (detail, windows) = plan_frames(&sizes, &statistics, max_bytes);
                let bytes = windows.len() * sizes.count_frame_bytes(detail, 1_000_000);
                assert!(bytes > 0 && bytes * 4 / 3 <= max_bytes, "{detail:?}");
                let has_room = max_bytes == 12_000_000 && window_count == 1;
                assert_eq!(detail == DETAIL_LEVELS[0], has_room);
            }
        }
    }
}
