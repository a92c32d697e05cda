//! Number formatting for messages.

/// Formats `number` with thousands separators: `1,048,576`.
pub fn format_thousands(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", format_thousands(number / 1000), number % 1000),
    }
}

/// Formats `count` followed by `noun`, which gains an "s" unless `count` is 1: `1,200 windows`.
pub fn format_count(count: u64, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{} {noun}{suffix}", format_thousands(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_have_separators_and_plurals() {
        assert_eq!(format_count(0, "window"), "0 windows");
        assert_eq!(format_count(1, "window"), "1 window");
        assert_eq!(format_count(1_002_030, "byte"), "1,002,030 bytes");
    }
}
