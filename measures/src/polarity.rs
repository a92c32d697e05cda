//! What the sign of a measure's value means, and so which `--sign` applies to it.

use corral_common::{Sign, UsageError, bail_usage};

/// The meaning of a value's sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Polarity {
    /// A negative value is an anticorrelation.
    Signed,
    /// The sign is a direction: exchanging the two channels negates the value.
    Antisymmetric,
    /// Only a positive value is evidence of coupling.
    Unsigned,
}

impl Polarity {
    /// Returns the value of `--sign` if that flag is absent.
    pub fn get_default_sign(self) -> Sign {
        match self {
            Self::Antisymmetric => Sign::Both,
            Self::Signed | Self::Unsigned => Sign::Positive,
        }
    }

    /// Fails if `sign` does not apply to values that are called `quantity`.
    pub fn check_sign(self, sign: Sign, quantity: &str) -> Result<(), UsageError> {
        let reason = match self {
            Self::Signed => return Ok(()),
            _ if sign == self.get_default_sign() => return Ok(()),
            Self::Antisymmetric => "its sign depends on the order of the two channels",
            Self::Unsigned => "only its positive values mean coupling",
        };
        bail_usage!(
            "--sign {} does not apply to {quantity}: {reason}\n  help: omit --sign",
            format!("{sign:?}").to_lowercase()
        )
    }
}
