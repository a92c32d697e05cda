//! The data of `timeline.js`: the windows' times, and a column for each value that is plotted over time.

use std::collections::BTreeSet;

use corral_results::{RunResults, WindowRecord};
use serde_json::{Value, json};

use crate::encoding::{count_decoded_bytes, encode_base64, encode_floats};

/// The size of a row's window index, start, end and break flag.
const ROW_HEADER_BYTES: usize = size_of::<i32>() + size_of::<[f64; 2]>() + size_of::<u8>();

/// A name, and a value for each window.
pub type Column = (String, Vec<f64>);

/// Returns no values if there is no column called `name`.
pub fn get_column<'a>(columns: &'a [Column], name: &str) -> &'a [f64] {
    let column = columns.iter().find(|(heading, _)| heading == name);
    column.map_or(&[], |(_, values)| values)
}

/// Returns the mean of the `values` that are not NaN, or NaN if there are none.
pub fn compute_defined_mean(values: impl Iterator<Item = f64>) -> f64 {
    let mut sum = 0.0;
    let mut count = 0.0;
    for value in values.filter(|value| !value.is_nan()) {
        sum += value;
        count += 1.0;
    }
    sum / count
}

/// Returns the unit of [`get_time_span`].
pub fn get_time_unit(results: &RunResults) -> &'static str {
    if results.windows[0].start_seconds.is_some() {
        "s"
    } else {
        "samples"
    }
}

/// Returns a window's start and end, in seconds if the sample rate is known and otherwise in samples.
pub fn get_time_span(window: &WindowRecord) -> [f64; 2] {
    [
        window.start_seconds.unwrap_or(window.start as f64),
        window.end_seconds.unwrap_or(window.end as f64),
    ]
}

/// Returns the size in a page of a timeline that has every window.
pub fn count_timeline_bytes(window_count: usize, columns: &[Column]) -> usize {
    window_count * count_row_bytes(columns).div_ceil(3) * 4
}

fn count_row_bytes(columns: &[Column]) -> usize {
    ROW_HEADER_BYTES + size_of::<f32>() * columns.len()
}

/// Returns a timeline of about `max_bytes` that includes `required_windows`. `step_frames` is the
/// run's distance between windows, if it has one.
pub fn encode_timeline(
    windows: &[WindowRecord],
    step_frames: Option<u64>,
    columns: &[Column],
    required_windows: &[usize],
    max_bytes: usize,
) -> Value {
    let max_row_count = count_decoded_bytes(max_bytes) / count_row_bytes(columns);
    let rows = select_rows(windows.len(), columns, required_windows, max_row_count);
    let spans = rows.iter().map(|&index| get_time_span(&windows[index]));
    let mut breaks = vec![1_u8];
    breaks.extend(rows.array_windows().map(|&[previous, next]| {
        let mut pairs = windows[previous..=next].array_windows();
        u8::from(!pairs.all(|[a, b]| is_continuation(a, b, step_frames)))
    }));
    let encode_column = |(name, values): &Column| {
        json!({
            "name": name,
            "mean": compute_defined_mean(values.iter().copied()),
            "values": encode_floats(&Vec::from_iter(rows.iter().map(|&index| values[index]))),
        })
    };
    json!({
        "windowCount": windows.len(),
        "rowCount": rows.len(),
        "windows": encode_base64(&Vec::from_iter(rows.iter().map(|&index| index as i32))),
        "spans": encode_base64(&Vec::from_iter(spans)),
        "breaks": encode_base64(&breaks),
        "columns": Value::from_iter(columns.iter().map(encode_column)),
    })
}

/// Returns true if a line may join `previous` to `next`, because no time was left out between them.
fn is_continuation(previous: &WindowRecord, next: &WindowRecord, step_frames: Option<u64>) -> bool {
    let [start, end] = get_time_span(previous);
    let [next_start, _] = get_time_span(next);
    let frame_duration = (end - start) / (previous.end - previous.start) as f64;
    let elapsed = next_start - start;
    let is_one_step =
        |step: u64| (elapsed - step as f64 * frame_duration).abs() < frame_duration / 2.0;
    let is_adjacent = elapsed > 0.0 && next_start < end + frame_duration / 2.0;
    let has_same_trial = (&previous.label, &previous.condition, previous.event)
        == (&next.label, &next.condition, next.event);
    has_same_trial && (is_adjacent || step_frames.is_some_and(is_one_step))
}

/// Returns all windows if there are at most `max_count`. Otherwise it divides them into as many bins
/// as fit, and returns those that hold each column's minimum, maximum and first NaN in each bin.
fn select_rows(
    window_count: usize,
    columns: &[Column],
    required_windows: &[usize],
    max_count: usize,
) -> Vec<usize> {
    if window_count <= max_count {
        return (0..window_count).collect();
    }
    let mut bin_length = (2 * window_count).div_ceil(max_count.max(1));
    loop {
        let mut rows = BTreeSet::from_iter(required_windows.iter().copied());
        for bin_start in (0..window_count).step_by(bin_length) {
            let bin = bin_start..window_count.min(bin_start + bin_length);
            for (_, values) in columns {
                let defined = bin.clone().filter(|&index| !values[index].is_nan());
                let compare = |&a: &usize, &b: &usize| values[a].total_cmp(&values[b]);
                rows.extend(defined.clone().min_by(compare));
                rows.extend(defined.max_by(compare));
                rows.extend(bin.clone().find(|&index| values[index].is_nan()));
            }
        }
        if rows.len() <= max_count || bin_length >= window_count {
            return rows.into_iter().collect();
        }
        bin_length *= 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_window(start: u64, start_seconds: f64, label: &str) -> WindowRecord {
        let record = json!({
            "start": start, "end": start + 100, "start_s": start_seconds, "end_s": start_seconds + 1.0,
            "nan_channels": 0, "clipped_channels": 0, "label": label,
        });
        serde_json::from_value(record).unwrap()
    }

    #[test]
    fn line_breaks_at_gaps_reversals_and_new_labels_but_not_at_a_long_step() {
        let previous = create_window(1000, 10.0, "a");
        for (next, step_frames, expected) in [
            (create_window(1050, 10.5, "a"), Some(50), true),
            (create_window(1100, 11.0, "a"), None, true),
            (create_window(1300, 13.0, "a"), Some(300), true),
            (create_window(1300, 13.0, "a"), None, false),
            (create_window(1101, 11.01, "a"), Some(50), false),
            // The file's clock jumps between two segments.
            (create_window(1100, 20.0, "a"), Some(100), false),
            (create_window(950, 9.5, "a"), Some(50), false),
            (create_window(1050, 10.5, "b"), Some(50), false),
        ] {
            let actual = is_continuation(&previous, &next, step_frames);
            assert_eq!(actual, expected, "{} {step_frames:?}", next.start);
        }
    }

    #[test]
    fn selected_rows_keep_each_peak_trough_and_nan() {
        let mut first = Vec::from_iter((0..6000).map(|index| f64::from(index * 37 % 11)));
        let mut second = first.clone();
        first[1001] = 66.0;
        first[3002] = f64::NAN;
        second[5003] = -66.0;
        let columns = [(String::new(), first), (String::new(), second)];
        let rows = select_rows(6000, &columns, &[17], 100);
        assert!((50..=100).contains(&rows.len()), "{}", rows.len());
        for expected in [17, 1001, 3002, 5003] {
            assert!(rows.contains(&expected), "{expected} is not in {rows:?}");
        }
    }
}
