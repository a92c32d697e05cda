//! Validation rules for options. Each error names the flag and its value.

use std::fmt::Display;
use std::ops::RangeInclusive;

use corral_common::{UsageError, bail_usage};

/// Fails if `value` is set and lies outside `range`.
pub fn check_range<T: PartialOrd + Display>(
    flag: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<(), UsageError> {
    if let Some(value) = value
        && !range.contains(&value)
    {
        bail_usage!(
            "invalid value '{value}' for '{flag}': write a number from {} to {}",
            range.start(),
            range.end()
        );
    }
    Ok(())
}

/// Fails if `value` is set to zero.
pub fn check_positive<T: PartialEq + From<u8>>(
    flag: &str,
    value: Option<T>,
) -> Result<(), UsageError> {
    if value == Some(T::from(0)) {
        bail_usage!("invalid value '0' for '{flag}': write a number above 0");
    }
    Ok(())
}

/// Fails if `required_flag` is not set although one of `dependent_flags` is. Each of those is a
/// flag's name, and whether it is set.
pub fn check_required_by(
    required_flag: &str,
    is_required_flag_set: bool,
    dependent_flags: &[(&str, bool)],
) -> Result<(), UsageError> {
    for &(flag, is_set) in dependent_flags {
        if is_set && !is_required_flag_set {
            bail_usage!("{flag} requires {required_flag}");
        }
    }
    Ok(())
}

/// Returns the error for an argument that neither the command line nor a config file supplies.
pub fn build_missing_error(argument: &str, description: &str) -> UsageError {
    UsageError(format!(
        "{argument} is required\n  help: give {description}"
    ))
}
