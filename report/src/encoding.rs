//! Reduces and encodes arrays so that they fit in a page.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytemuck::{Pod, cast_slice};
use serde::Serialize;
use serde_json::{Value, json};

/// Returns at most `max_count` evenly spaced indices below `count`. Two or more indices include
/// the first and the last.
pub fn sample_indices(count: usize, max_count: usize) -> Vec<usize> {
    let sample_count = count.min(max_count);
    (0..sample_count)
        .map(|index| index * (count - 1) / (sample_count - 1).max(1))
        .collect()
}

/// Encodes the bytes of `values`, which a script reads as a typed array.
pub fn encode_base64<T: Pod>(values: &[T]) -> String {
    BASE64_STANDARD.encode(cast_slice(values))
}

/// Encodes `values` for `decodeFloats`: as float32, unless that would round a large count.
pub fn encode_floats(values: &[f64]) -> Value {
    let max_exact_integer = f64::from(1_u32 << f32::MANTISSA_DIGITS);
    if values.iter().any(|value| value.abs() > max_exact_integer) {
        return json!({ "float64": encode_base64(values) });
    }
    let rounded: Vec<f32> = values.iter().map(|&value| value as f32).collect();
    json!({ "float32": encode_base64(&rounded) })
}

/// Returns the number of bytes that fit in `character_count` characters of base64.
pub fn count_decoded_bytes(character_count: usize) -> usize {
    character_count / 4 * 3
}

/// Returns the number of bytes that `data` takes in a page, where each `<` is an escape sequence.
pub fn count_embedded_bytes(data: &Value) -> usize {
    let json = data.to_string();
    json.len() + json.matches('<').count() * "u003c".len()
}

/// The smallest and the largest of the finite values that were added.
#[derive(Clone, Copy, Default, Serialize)]
pub struct ValueRange(Option<[f32; 2]>);

impl ValueRange {
    pub fn add_values(&mut self, values: impl IntoIterator<Item = f32>) {
        for value in values.into_iter().filter(|value| value.is_finite()) {
            let [min, max] = self.0.unwrap_or([value; 2]);
            self.0 = Some([min.min(value), max.max(value)]);
        }
    }
}

/// Stores the values of a matrix as 16-bit integers. It is serialized as the integer that represents 1.
#[derive(Clone, Copy, Serialize)]
pub struct FixedPoint(i16);

impl FixedPoint {
    /// Selects 4 decimals, or 3 for Fisher's z, which reaches 8.4.
    pub fn for_quantity(quantity: &str) -> Self {
        Self(if quantity == "z" { 1000 } else { 10_000 })
    }

    /// Encodes `values` for `decodeFixedPoint`.
    pub fn encode_values(self, values: impl IntoIterator<Item = f32>) -> String {
        let integers = values.into_iter().map(|value| self.convert_value(value));
        encode_base64(&Vec::from_iter(integers))
    }

    /// Rounds `value`, but never down to a multiple of 0.01, so that a threshold in the page selects
    /// the same pairs as `--threshold`. NaN becomes `i16::MIN`.
    fn convert_value(self, value: f32) -> i16 {
        if value.is_nan() {
            return i16::MIN;
        }
        let scale = f64::from(self.0);
        let mut magnitude = (f64::from(value.abs()) * scale).round() as i16;
        if magnitude % (self.0 / 100) == 0 && value.abs() > (f64::from(magnitude) / scale) as f32 {
            magnitude += 1;
        }
        if value < 0.0 { -magnitude } else { magnitude }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampled_indices_are_evenly_spaced_and_include_both_ends() {
        assert_eq!(sample_indices(11, 3), [0, 5, 10]);
        assert_eq!(sample_indices(3, 10), [0, 1, 2]);
        assert_eq!(sample_indices(1, 10), [0]);
        assert!(sample_indices(0, 10).is_empty());
    }

    #[test]
    fn fixed_point_reserves_its_minimum_for_nan() {
        let values = [0.123_46, -1.0, f32::NEG_INFINITY, f32::NAN];
        assert_eq!(
            values.map(|value| FixedPoint::for_quantity("r").convert_value(value)),
            [1235, -10_000, -i16::MAX, i16::MIN]
        );
        assert_eq!(FixedPoint::for_quantity("z").convert_value(8.405), 8405);
    }

    #[test]
    fn fixed_point_value_exceeds_a_threshold_only_if_the_original_does() {
        let values = [0.3_f32.next_down(), 0.3, 0.3_f32.next_up(), -1e-9];
        assert_eq!(
            values.map(|value| FixedPoint::for_quantity("r").convert_value(value)),
            [3000, 3000, 3001, -1]
        );
    }

    #[test]
    fn count_that_float32_would_round_is_encoded_as_float64() {
        assert!(encode_floats(&[0.5, 16_777_216.0])["float32"].is_string());
        assert!(encode_floats(&[0.5, 16_777_217.0])["float64"].is_string());
    }
}
