//! Encodes the headers of a SEG-Y file of big-endian IEEE floats.

use super::fields::{
    BYTE_ORDER_MARK, FILE_HEADER_BYTES, SOURCE_LINE_PREFIX, TEXT_HEADER_BYTES, TEXT_LINE_BYTES,
    TRACE_HEADER_BYTES, file_field, trace_field,
};
use super::trace_header::{TraceHeader, apply_scalar};

/// Coordinates are stored in the finest of these units in which they fit an `i32`.
const UNITS_PER_METRE: [i16; 3] = [100, 10, 1];
const IEEE_FLOAT_FORMAT_CODE: u16 = 5;
const MEASUREMENT_SYSTEM_METRES: u16 = 1;
const REVISION_1: u16 = 0x100;
const REVISION_2: u16 = 0x200;
/// The time scalars that the standard allows, in order of preference. 0 means milliseconds.
const TIME_SCALARS: [i16; 9] = [0, -10, -100, -1000, -10_000, 10, 100, 1000, 10_000];
const LENGTH_COORDINATE_UNITS: i16 = 1;

/// The sampling that all traces of a file share.
#[derive(Clone, Copy)]
pub struct TraceSampling {
    /// The number of samples in each trace.
    pub sample_count: u32,
    /// The sample interval: in microseconds, unless the samples are depths.
    pub interval: f64,
}

impl TraceSampling {
    /// Returns the sample count and the interval for the two-byte fields, or 0 for each that needs
    /// an extended field of revision 2.
    fn get_short_fields(self) -> [u16; 2] {
        [self.sample_count.into(), self.interval].map(|value: f64| {
            let short_value = value as u16;
            if f64::from(short_value) == value {
                short_value
            } else {
                0
            }
        })
    }

    /// Encodes everything before the first trace. `description` is one line of ASCII.
    /// `simultaneous_sources`, for a receiver stack, are listed in extended textual headers.
    pub fn encode_file_header(
        self,
        description: &str,
        simultaneous_sources: &[[f64; 2]],
    ) -> Vec<u8> {
        let source_lines = simultaneous_sources
            .iter()
            .map(|[x, y]| format!("{SOURCE_LINE_PREFIX}{x} {y}"));
        let extended_headers = encode_text_headers(source_lines);
        let extended_header_count = (extended_headers.len() / TEXT_HEADER_BYTES) as u16;
        let mut bytes = encode_text_headers([format!("C 1 {description}")]);
        bytes.resize(FILE_HEADER_BYTES, 0);
        let [short_sample_count, short_interval] = self.get_short_fields();
        let mut revision = REVISION_1;
        if short_sample_count == 0 || short_interval == 0 {
            revision = REVISION_2;
            for (position, value) in [
                (
                    file_field::EXTENDED_SAMPLE_COUNT,
                    &self.sample_count.to_be_bytes()[..],
                ),
                (
                    file_field::EXTENDED_SAMPLE_INTERVAL,
                    &self.interval.to_be_bytes(),
                ),
                (file_field::BYTE_ORDER_MARK, &BYTE_ORDER_MARK.to_be_bytes()),
            ] {
                write_field(&mut bytes, position, value);
            }
        }
        for (position, value) in [
            (file_field::SAMPLE_INTERVAL, short_interval),
            (file_field::SAMPLE_COUNT, short_sample_count),
            (file_field::FORMAT_CODE, IEEE_FLOAT_FORMAT_CODE),
            (file_field::MEASUREMENT_SYSTEM, MEASUREMENT_SYSTEM_METRES),
            (file_field::REVISION, revision),
            (file_field::FIXED_LENGTH_FLAG, 1),
            (file_field::EXTENDED_HEADER_COUNT, extended_header_count),
        ] {
            write_field(&mut bytes, position, &value.to_be_bytes());
        }
        bytes.extend(extended_headers);
        bytes
    }

    /// Encodes a trace header, without elevations or a weighting factor. `sequence_number`,
    /// `inline` and `crossline` are one-based.
    pub fn encode_trace_header(
        self,
        header: &TraceHeader,
        sequence_number: u64,
        [inline, crossline]: [usize; 2],
    ) -> [u8; TRACE_HEADER_BYTES] {
        let coordinates = [
            (trace_field::SOURCE_X, header.source[0]),
            (trace_field::SOURCE_Y, header.source[1]),
            (trace_field::RECEIVER_X, header.receiver[0]),
            (trace_field::RECEIVER_Y, header.receiver[1]),
            (trace_field::MIDPOINT_X, header.midpoint[0]),
            (trace_field::MIDPOINT_Y, header.midpoint[1]),
        ];
        let max_metres = coordinates
            .iter()
            .map(|(_, metres)| metres.abs())
            .fold(0.0, f64::max);
        let units_per_metre = UNITS_PER_METRE
            .into_iter()
            .find(|&units| max_metres * f64::from(units) < f64::from(i32::MAX))
            .unwrap_or(1);

        let mut bytes = [0; TRACE_HEADER_BYTES];
        for (position, metres) in coordinates {
            let value = (metres * f64::from(units_per_metre)).round() as i32;
            write_field(&mut bytes, position, &value.to_be_bytes());
        }
        for (position, value) in [
            (trace_field::SEQUENCE_IN_LINE, sequence_number as i32),
            (trace_field::SEQUENCE_IN_FILE, sequence_number as i32),
            (trace_field::SHOT_NUMBER, header.shot_number as i32),
            (trace_field::OFFSET, header.offset().round() as i32),
            (trace_field::INLINE, inline as i32),
            (trace_field::CROSSLINE, crossline as i32),
        ] {
            write_field(&mut bytes, position, &value.to_be_bytes());
        }
        let (delay, time_scalar) = encode_time(header.delay_seconds);
        let [short_sample_count, short_interval] = self.get_short_fields();
        for (position, value) in [
            (trace_field::TRACE_CODE, header.code.number()),
            (trace_field::COORDINATE_SCALAR, -units_per_metre),
            (trace_field::COORDINATE_UNITS, LENGTH_COORDINATE_UNITS),
            (trace_field::DELAY_MILLISECONDS, delay),
            (trace_field::TIME_SCALAR, time_scalar),
            (trace_field::SAMPLE_COUNT, short_sample_count.cast_signed()),
            (trace_field::SAMPLE_INTERVAL, short_interval.cast_signed()),
        ] {
            write_field(&mut bytes, position, &value.to_be_bytes());
        }
        bytes
    }
}

/// Returns the stored value and the time scalar that come closest to `seconds`.
fn encode_time(seconds: f64) -> (i16, i16) {
    let milliseconds = seconds * 1e3;
    let encode = |scalar| {
        (
            (milliseconds / apply_scalar(1, scalar)).round() as i16,
            scalar,
        )
    };
    // In nanoseconds, so that rounding errors do not decide between exact encodings.
    let compute_error = |&(stored, scalar): &(i16, i16)| {
        ((apply_scalar(stored.into(), scalar) - milliseconds).abs() * 1e6) as u64
    };
    TIME_SCALARS
        .into_iter()
        .map(encode)
        .min_by_key(compute_error)
        .expect("there are several scalars")
}

/// Pads each line to 80 columns, and the text to a whole number of textual headers.
fn encode_text_headers(lines: impl IntoIterator<Item = String>) -> Vec<u8> {
    let mut text = Vec::new();
    for line in lines {
        text.extend(format!("{line:TEXT_LINE_BYTES$.TEXT_LINE_BYTES$}").into_bytes());
    }
    text.resize(text.len().next_multiple_of(TEXT_HEADER_BYTES), b' ');
    text
}

fn write_field(header: &mut [u8], position: u16, value: &[u8]) {
    header[usize::from(position) - 1..][..value.len()].copy_from_slice(value);
}
