//! Names the channels that a run leaves out, for its summary and its errors.

/// At most this many excluded channels are named.
const MAX_NAMED_CHANNELS: usize = 10;

/// Returns the line that lists `labels`, if there are any.
pub(super) fn describe_excluded_channels(labels: &[String]) -> Option<String> {
    if labels.is_empty() {
        return None;
    }
    let named: Vec<String> = labels
        .iter()
        .take(MAX_NAMED_CHANNELS)
        .map(|label| label.escape_debug().to_string())
        .collect();
    let ellipsis = if labels.len() > MAX_NAMED_CHANNELS {
        ", ..."
    } else {
        ""
    };
    Some(format!("left out: {}{ellipsis}", named.join(", ")))
}
