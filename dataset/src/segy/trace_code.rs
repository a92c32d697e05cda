//! The trace identification code, which says what a trace measures.

/// Marks an interpolated trace, when it is added to another code.
const INTERPOLATED_FLAG: i16 = 1 << 14;

/// A trace identification code, without the flag of interpolated traces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceCode(i16);

/// What a [`TraceCode`] means for processing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TraceKind {
    /// Seismic data, or a code whose meaning the standard leaves to the writer.
    Live,
    /// A dead or a dummy trace.
    Dead,
    /// A source signature, a timing or vibrator signal, a table of pairs, or a non-seismic field.
    Auxiliary,
}

impl TraceCode {
    /// Seismic data in the time domain.
    pub const SEISMIC: Self = Self(1);
    /// A trace that must not be used.
    pub const DEAD: Self = Self(2);
    /// Seismic data in the depth domain.
    pub const DEPTH_DOMAIN: Self = Self(25);

    /// Many writers leave the field at 0, which therefore means seismic data.
    pub(super) fn from_field(value: i16) -> Self {
        match value {
            0 | INTERPOLATED_FLAG => Self::SEISMIC,
            _ if value < INTERPOLATED_FLAG => Self(value),
            _ => Self(value - INTERPOLATED_FLAG),
        }
    }

    /// Returns the number that the standard assigns.
    pub fn number(self) -> i16 {
        self.0
    }

    /// Returns how traces with this code are processed.
    pub fn kind(self) -> TraceKind {
        match self.0 {
            2 | 3 => TraceKind::Dead,
            4..=10 | 18..=24 | 26..=38 => TraceKind::Auxiliary,
            _ => TraceKind::Live,
        }
    }
}

impl Default for TraceCode {
    fn default() -> Self {
        Self::SEISMIC
    }
}
