//! Parses the text in file headers.

use std::str::FromStr;

use anyhow::{Context, Result};

/// Returns the value of the first `key=value` line with this `key`, ignoring case.
pub fn find_setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.split(['\n', '\r'])
        .filter_map(|line| line.split_once('='))
        .find(|(line_key, _)| line_key.trim().eq_ignore_ascii_case(key))
        .map(|(_, value)| value.trim())
}

/// Like [`find_setting`], but parses the value, and fails if it is missing or invalid.
pub fn parse_setting<T: FromStr>(text: &str, key: &str) -> Result<T> {
    let value = find_setting(text, key).with_context(|| format!("its header has no {key:?}"))?;
    value
        .parse()
        .ok()
        .with_context(|| format!("its header has the invalid value {value:?} for {key:?}"))
}

pub fn decode_windows_1252(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::WINDOWS_1252.decode(bytes);
    text.into_owned()
}

/// Decodes a fixed-size field that is padded with spaces or NUL bytes.
pub fn decode_padded_text(field: &[u8]) -> String {
    let length = memchr::memchr(0, field).unwrap_or(field.len());
    decode_windows_1252(&field[..length]).trim().to_owned()
}

/// Formats the axis lengths of an array: `8 x 9850`.
pub fn format_shape(shape: &[u64]) -> String {
    let lengths: Vec<String> = shape.iter().map(u64::to_string).collect();
    lengths.join(" x ")
}
