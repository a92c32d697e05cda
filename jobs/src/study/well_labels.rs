//! The labels of a plate's electrodes, which start with the name of their well.

/// Removes the `labels` that name an electrode of another well, as `B2_11` does if `stream` is `A1`.
/// `plate_streams` are all the streams of the file. Any other label stays, so an unknown one is
/// still reported.
pub fn remove_labels_of_other_wells(
    labels: &mut Vec<String>,
    stream: &str,
    plate_streams: &[String],
) {
    labels.retain(|label| {
        let is_in_other_well = plate_streams.iter().any(|other| is_in_well(label, other));
        is_in_well(label, stream) || !is_in_other_well
    });
}

/// Returns the part of `label` that is the same in every well: `11` for `A1_11` if `stream` is `A1`.
pub fn remove_well_prefix<'a>(label: &'a str, stream: &str) -> &'a str {
    match label.split_once('_') {
        Some((_, electrode)) if is_in_well(label, stream) => electrode,
        _ => label,
    }
}

/// The well is the last part of a stream's name, as in `plate2/A1`.
fn is_in_well(label: &str, stream: &str) -> bool {
    let well = stream.rsplit_once('/').map_or(stream, |(_, well)| well);
    let label_parts = label.trim().split_once('_');
    label_parts.is_some_and(|(prefix, _)| prefix.eq_ignore_ascii_case(well))
}
