//! Header sizes, and the one-based byte positions of header fields.

/// The size of the textual header, and of each extended textual header.
pub const TEXT_HEADER_BYTES: usize = 3200;
/// The size of the textual and the binary file header together.
pub const FILE_HEADER_BYTES: usize = 3600;
/// The size of the header that precedes the samples of each trace.
pub const TRACE_HEADER_BYTES: usize = 240;
/// The length of a line in a textual header.
pub const TEXT_LINE_BYTES: usize = 80;
/// Starts each line of the extended textual headers that lists a source of a receiver stack.
pub const SOURCE_LINE_PREFIX: &str = "CORRAL SOURCE ";

/// The trace header fields that the user can relocate, with their standard byte positions.
pub const RELOCATABLE_FIELDS: [(&str, u16); 12] = [
    ("shot", trace_field::SHOT_NUMBER),
    ("trace-code", trace_field::TRACE_CODE),
    ("weighting", trace_field::WEIGHTING_FACTOR),
    ("delay", trace_field::DELAY_MILLISECONDS),
    ("time-scalar", trace_field::TIME_SCALAR),
    ("scalar", trace_field::COORDINATE_SCALAR),
    ("source-x", trace_field::SOURCE_X),
    ("source-y", trace_field::SOURCE_Y),
    ("receiver-x", trace_field::RECEIVER_X),
    ("receiver-y", trace_field::RECEIVER_Y),
    ("midpoint-x", trace_field::MIDPOINT_X),
    ("midpoint-y", trace_field::MIDPOINT_Y),
];

/// Returns whether a four-byte field at `position` is within the trace header. Position 0 makes
/// the reader ignore the field.
pub fn is_valid_field_position(position: u16) -> bool {
    position <= 237
}

/// The value of [`file_field::BYTE_ORDER_MARK`].
pub const BYTE_ORDER_MARK: u32 = 0x0102_0304;

/// Fields of the binary file header.
pub mod file_field {
    // Two bytes.
    pub const SAMPLE_INTERVAL: u16 = 3217;
    pub const SAMPLE_COUNT: u16 = 3221;
    pub const FORMAT_CODE: u16 = 3225;
    pub const MEASUREMENT_SYSTEM: u16 = 3255;
    pub const REVISION: u16 = 3501;
    pub const FIXED_LENGTH_FLAG: u16 = 3503;
    pub const EXTENDED_HEADER_COUNT: u16 = 3505;

    // Since revision 2.
    pub const EXTENDED_SAMPLE_COUNT: u16 = 3269;
    pub const EXTENDED_SAMPLE_INTERVAL: u16 = 3273;
    pub const BYTE_ORDER_MARK: u16 = 3297;
    pub const ADDITIONAL_HEADER_COUNT: u16 = 3507;
    pub const TRACE_COUNT: u16 = 3513;
    pub const FIRST_TRACE_OFFSET: u16 = 3521;
    pub const TRAILER_RECORD_COUNT: u16 = 3529;
}

/// Fields of the trace header.
pub mod trace_field {
    // Four bytes.
    pub const SEQUENCE_IN_LINE: u16 = 1;
    pub const SEQUENCE_IN_FILE: u16 = 5;
    pub const SHOT_NUMBER: u16 = 9;
    pub const OFFSET: u16 = 37;
    pub const RECEIVER_ELEVATION: u16 = 41;
    pub const SOURCE_SURFACE_ELEVATION: u16 = 45;
    pub const SOURCE_DEPTH: u16 = 49;
    pub const SOURCE_X: u16 = 73;
    pub const SOURCE_Y: u16 = 77;
    pub const RECEIVER_X: u16 = 81;
    pub const RECEIVER_Y: u16 = 85;
    pub const MIDPOINT_X: u16 = 181;
    pub const MIDPOINT_Y: u16 = 185;
    pub const INLINE: u16 = 189;
    pub const CROSSLINE: u16 = 193;

    // Two bytes.
    pub const TRACE_CODE: u16 = 29;
    pub const ELEVATION_SCALAR: u16 = 69;
    pub const COORDINATE_SCALAR: u16 = 71;
    pub const COORDINATE_UNITS: u16 = 89;
    pub const DELAY_MILLISECONDS: u16 = 109;
    pub const SAMPLE_COUNT: u16 = 115;
    pub const SAMPLE_INTERVAL: u16 = 117;
    pub const WEIGHTING_FACTOR: u16 = 169;
    pub const TIME_SCALAR: u16 = 215;
}

/// Fields of revision 2's trace header extension 1. Each that is not 0 overrides the standard field.
pub mod extension_field {
    // Integers.
    pub const SHOT_NUMBER: u16 = 17;
    pub const SAMPLE_COUNT: u16 = 137;
    pub const ADDITIONAL_HEADER_COUNT: u16 = 157;

    // Float64, to which no scalar applies.
    pub const RECEIVER_ELEVATION: u16 = 33;
    pub const SOURCE_SURFACE_ELEVATION: u16 = 49;
    pub const SOURCE_DEPTH: u16 = 57;
    pub const SOURCE_X: u16 = 97;
    pub const SOURCE_Y: u16 = 105;
    pub const RECEIVER_X: u16 = 113;
    pub const RECEIVER_Y: u16 = 121;
    pub const SAMPLE_INTERVAL: u16 = 145;
    pub const MIDPOINT_X: u16 = 161;
    pub const MIDPOINT_Y: u16 = 169;

    // Eight characters.
    pub const NAME: u16 = 233;
}
