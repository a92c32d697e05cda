//! Maps the values of an image to the levels of a colour scale.

/// The fraction of the values, at each extreme, that is outside the limits.
const TAIL_FRACTION: f64 = 0.005;

/// The values at the two ends of a colour scale.
pub struct ColorLimits {
    min: f64,
    max: f64,
}

impl ColorLimits {
    /// Returns the 0.5th and 99.5th percentiles of the finite `values`. If they have opposite signs,
    /// the limits are widened to be symmetric about 0.
    pub fn from_values(mut values: Vec<f64>) -> Self {
        values.retain(|value| value.is_finite());
        values.sort_unstable_by(f64::total_cmp);
        let get_quantile = |fraction: f64| {
            let index = (fraction * values.len() as f64) as usize;
            values.get(index).copied().unwrap_or(0.0)
        };
        let min = get_quantile(TAIL_FRACTION);
        let max = get_quantile(1.0 - TAIL_FRACTION);
        if min < 0.0 && max > 0.0 {
            let magnitude = max.max(-min);
            Self {
                min: -magnitude,
                max: magnitude,
            }
        } else {
            Self { min, max }
        }
    }

    /// Returns `[min, max]`.
    pub fn to_array(&self) -> [f64; 2] {
        [self.min, self.max]
    }

    /// Returns the level of `value`, from 1 to 255. Level 0 is reserved for missing data.
    pub fn quantize_value(&self, value: f64) -> u8 {
        let level = 254.0 * (value - self.min) / (self.max - self.min);
        1 + level.round().clamp(0.0, 254.0) as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_exclude_the_tails_and_non_finite_values() {
        let values = (0..1000).map(f64::from).chain([f64::NAN, f64::INFINITY]);
        let limits = ColorLimits::from_values(values.collect());
        assert_eq!(limits.to_array(), [5.0, 995.0]);
        assert_eq!(
            [0.0, 500.0, 999.0].map(|value| limits.quantize_value(value)),
            [1, 128, 255]
        );
    }

    #[test]
    fn limits_of_values_with_both_signs_are_symmetric() {
        assert_eq!(
            ColorLimits::from_values(vec![-1.0, 3.0]).to_array(),
            [-3.0, 3.0]
        );
    }

    #[test]
    fn constant_image_has_the_lowest_level() {
        assert_eq!(
            ColorLimits::from_values(vec![2.0; 4]).quantize_value(2.0),
            1
        );
    }
}
