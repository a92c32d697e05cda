//! Writes a parameter's value in the same way however the user wrote it.

use crate::correlate::Length;

/// A longer decimal is written with an exponent, so that it fits in a file name.
const MAX_DECIMAL_CHARACTERS: usize = 20;

/// Rounds to 12 significant digits, which removes the error of converting between units.
pub fn round_value(value: f64) -> f64 {
    format!("{value:.11e}").parse().unwrap_or(value)
}

/// Formats a number for the name of a subdirectory.
pub fn format_number(value: f64) -> String {
    // This also turns -0 into 0.
    let value = round_value(value) + 0.0;
    let decimal = value.to_string();
    if decimal.len() <= MAX_DECIMAL_CHARACTERS {
        decimal
    } else {
        format!("{value:e}")
    }
}

/// Formats a length for the name of a subdirectory: `10ms`, `1.5s` or `250samples`.
pub fn format_length(length: Length) -> String {
    match length {
        Length::Samples(count) => format!("{count}samples"),
        Length::Time {
            seconds: seconds @ 1.0..,
        } => format!("{}s", format_number(seconds)),
        Length::Time { seconds } => format!("{}ms", format_number(seconds * 1e3)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_does_not_depend_on_the_unit_that_was_given() {
        for (text, expected) in [
            ("0.01s", "10ms"),
            ("0.0041s", "4.1ms"),
            ("4.1ms", "4.1ms"),
            ("1500ms", "1.5s"),
            ("-0ms", "0ms"),
            ("250", "250samples"),
            ("1e300s", "1e300s"),
        ] {
            assert_eq!(format_length(text.parse().unwrap()), expected);
        }
        assert_eq!(format_number(0.7 / 100.0), "0.007");
    }
}
