//! Decodes the fields of a trace header.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::byte_order::{ByteOrder, FieldReader};
use super::fields::{
    RELOCATABLE_FIELDS, TRACE_HEADER_BYTES, extension_field, is_valid_field_position, trace_field,
};
use super::file_header::FileHeader;
use super::geometry::compute_distance;
use super::reading_version::ReadingVersion;
use super::trace_code::{TraceCode, TraceKind};

/// The length of the international foot.
pub const METRES_PER_FOOT: f64 = 0.3048;
/// The coordinate unit codes of arc seconds, decimal degrees and degrees-minutes-seconds.
const ANGULAR_COORDINATE_UNITS: RangeInclusive<i16> = 2..=4;

/// The fields of a trace header that corral uses. Lengths are in metres.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct TraceHeader {
    /// The field record number.
    pub shot_number: i64,
    /// What the trace measures.
    pub code: TraceCode,
    /// The x and y of the source.
    pub source: [f64; 2],
    /// The x and y of the receiver.
    pub receiver: [f64; 2],
    /// The common midpoint that the header records.
    pub midpoint: [f64; 2],
    /// The elevations of the source and of the receiver. 0 if unknown.
    pub elevations: [f64; 2],
    /// The time of the first sample.
    pub delay_seconds: f64,
    /// The trace weighting factor N. The value of a sample is the stored one times 2^-N.
    pub weighting_factor: i16,
    /// The rules that the trace's values depend on.
    pub reading_version: ReadingVersion,
}

impl TraceHeader {
    /// Returns false for dead, dummy and auxiliary traces.
    pub fn is_live(&self) -> bool {
        self.code.kind() == TraceKind::Live
    }

    /// Returns the value of a stored sample of 1.
    pub fn gain(&self) -> f64 {
        0.5_f64.powi(self.weighting_factor.into())
    }

    /// Returns the distance from the source to the receiver.
    pub fn offset(&self) -> f64 {
        compute_distance(self.source, self.receiver)
    }

    /// Returns the point halfway between the source and the receiver.
    pub fn computed_midpoint(&self) -> [f64; 2] {
        [0, 1].map(|axis| (self.source[axis] + self.receiver[axis]) / 2.0)
    }
}

/// What a trace header declares about its trace's size and sampling. 0 is not declared.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct DeclaredSampling {
    pub sample_count: u32,
    pub interval: f64,
    pub additional_header_count: u16,
}

/// Decodes the trace headers of one file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct HeaderDecoder {
    pub byte_order: ByteOrder,
    pub is_in_feet: bool,
    /// Whether revision 2's extension 1 follows each standard header.
    pub has_extension: bool,
    is_revision_0: bool,
    /// The byte position of each of the [`RELOCATABLE_FIELDS`].
    field_positions: [u16; RELOCATABLE_FIELDS.len()],
}

impl HeaderDecoder {
    /// `relocated_fields` overrides positions in [`RELOCATABLE_FIELDS`].
    pub fn new(file_header: &FileHeader, relocated_fields: &BTreeMap<String, u16>) -> Self {
        let field_positions =
            RELOCATABLE_FIELDS.map(
                |(name, standard_position)| match relocated_fields.get(name) {
                    Some(&position) if is_valid_field_position(position) => position,
                    _ => standard_position,
                },
            );
        Self {
            byte_order: file_header.byte_order,
            is_in_feet: file_header.is_in_feet,
            has_extension: false,
            is_revision_0: file_header.is_revision_0,
            field_positions,
        }
    }

    /// Returns how many bytes from the start of a trace the decoder needs.
    pub fn required_bytes(&self) -> usize {
        TRACE_HEADER_BYTES * (1 + usize::from(self.has_extension))
    }

    /// Returns readers of the standard header and of the extension, whose fields are all 0 if the
    /// file has none.
    fn split_headers<'a>(&self, trace: &'a [u8]) -> [FieldReader<'a>; 2] {
        let extension: &[u8] = if self.has_extension {
            &trace[TRACE_HEADER_BYTES..]
        } else {
            &[0; TRACE_HEADER_BYTES]
        };
        let byte_order = self.byte_order;
        [trace, extension].map(|header| FieldReader { header, byte_order })
    }

    fn metres_per_unit(&self) -> f64 {
        if self.is_in_feet {
            METRES_PER_FOOT
        } else {
            1.0
        }
    }

    /// Decodes the headers at the start of `trace`.
    pub fn parse_header(&self, trace: &[u8]) -> TraceHeader {
        let [standard, extension] = self.split_headers(trace);
        let [
            shot_position,
            code_position,
            weighting_position,
            delay_position,
            time_scalar_position,
            scalar_position,
            coordinate_positions @ ..,
        ] = self.field_positions;
        // The extension overrides a standard field, but not one that the user has relocated.
        let read_length = |position, [standard_position, extension_position]: [u16; 2], scalar| {
            let extended = extension.read_f64(extension_position);
            let length = if extended != 0.0 && position == standard_position {
                extended
            } else {
                apply_scalar(standard.read_i32(position), scalar)
            };
            self.metres_per_unit() * length
        };

        let coordinate_scalar = standard.read_i16(scalar_position);
        let [source, receiver, midpoint] = [0, 2, 4].map(|first_index| {
            [first_index, first_index + 1].map(|index| {
                let position = coordinate_positions[index];
                read_length(position, COORDINATE_FIELDS[index], coordinate_scalar)
            })
        });
        let elevation_scalar = standard.read_i16(trace_field::ELEVATION_SCALAR);
        let [surface_elevation, source_depth, receiver_elevation] = ELEVATION_FIELDS
            .map(|positions| read_length(positions[0], positions, elevation_scalar));

        let shot_number = match extension.read_u64(extension_field::SHOT_NUMBER) {
            number @ 1.. if shot_position == trace_field::SHOT_NUMBER => number.cast_signed(),
            _ => standard.read_i32(shot_position).into(),
        };
        let stored_delay = standard.read_i16(delay_position);
        let time_scalar = self.validate_time_scalar(standard.read_i16(time_scalar_position));
        let delay_milliseconds = apply_scalar(stored_delay.into(), time_scalar);
        let stored_code = standard.read_i16(code_position);
        let code = TraceCode::from_field(stored_code);
        let weighting_factor = standard.read_i16(weighting_position);
        let requires_v2 = if code.kind() == TraceKind::Live {
            weighting_factor != 0 || delay_milliseconds != f64::from(stored_delay)
        } else {
            stored_code > 10
        };
        TraceHeader {
            shot_number,
            code,
            source,
            receiver,
            midpoint,
            elevations: [surface_elevation - source_depth, receiver_elevation],
            delay_seconds: delay_milliseconds / 1e3,
            weighting_factor,
            reading_version: ReadingVersion::require_v2_if(requires_v2),
        }
    }

    /// Revision 0 leaves the scalar's bytes to the writer, but many newer files declare revision 0.
    /// So there it counts only if it is one of the values that the standard allows.
    fn validate_time_scalar(&self, scalar: i16) -> i16 {
        let is_power_of_ten = matches!(scalar.unsigned_abs(), 10 | 100 | 1000 | 10_000);
        if is_power_of_ten || !self.is_revision_0 {
            scalar
        } else {
            1
        }
    }

    pub fn parse_sampling(&self, trace: &[u8]) -> DeclaredSampling {
        let [standard, extension] = self.split_headers(trace);
        DeclaredSampling {
            sample_count: match extension.read_u32(extension_field::SAMPLE_COUNT) {
                0 => standard.read_u16(trace_field::SAMPLE_COUNT).into(),
                count => count,
            },
            interval: match extension.read_f64(extension_field::SAMPLE_INTERVAL) {
                interval @ 1e-9..1e15 => interval,
                _ => standard.read_u16(trace_field::SAMPLE_INTERVAL).into(),
            },
            additional_header_count: extension.read_u16(extension_field::ADDITIONAL_HEADER_COUNT),
        }
    }

    pub fn parse_inline_number(&self, trace: &[u8]) -> i32 {
        let [standard, _] = self.split_headers(trace);
        standard.read_i32(trace_field::INLINE)
    }

    /// Returns the code of the coordinates' unit, if they are angles.
    pub fn detect_angular_unit(&self, trace: &[u8]) -> Option<i16> {
        let [standard, _] = self.split_headers(trace);
        let unit_code = standard.read_i16(trace_field::COORDINATE_UNITS);
        // Some files declare angles by mistake. Their stored offset then matches their coordinates.
        let stored_offset =
            f64::from(standard.read_i32(trace_field::OFFSET)).abs() * self.metres_per_unit();
        let offset_matches =
            stored_offset > 0.0 && (self.parse_header(trace).offset() - stored_offset).abs() <= 1.0;
        (ANGULAR_COORDINATE_UNITS.contains(&unit_code) && !offset_matches).then_some(unit_code)
    }
}

/// The position of each coordinate in the standard header and in the extension.
const COORDINATE_FIELDS: [[u16; 2]; 6] = [
    [trace_field::SOURCE_X, extension_field::SOURCE_X],
    [trace_field::SOURCE_Y, extension_field::SOURCE_Y],
    [trace_field::RECEIVER_X, extension_field::RECEIVER_X],
    [trace_field::RECEIVER_Y, extension_field::RECEIVER_Y],
    [trace_field::MIDPOINT_X, extension_field::MIDPOINT_X],
    [trace_field::MIDPOINT_Y, extension_field::MIDPOINT_Y],
];

/// The same for the vertical positions.
const ELEVATION_FIELDS: [[u16; 2]; 3] = [
    [
        trace_field::SOURCE_SURFACE_ELEVATION,
        extension_field::SOURCE_SURFACE_ELEVATION,
    ],
    [trace_field::SOURCE_DEPTH, extension_field::SOURCE_DEPTH],
    [
        trace_field::RECEIVER_ELEVATION,
        extension_field::RECEIVER_ELEVATION,
    ],
];

/// A positive scalar is a multiplier, a negative one is a divisor, and zero means one.
pub(super) fn apply_scalar(stored: i32, scalar: i16) -> f64 {
    let scalar = f64::from(scalar);
    if scalar < 0.0 {
        f64::from(stored) / -scalar
    } else {
        f64::from(stored) * scalar.max(1.0)
    }
}
