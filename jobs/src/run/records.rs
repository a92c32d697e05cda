//! Opens the input of `corral run` as a sequence of records.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_common::{bail_usage, format_thousands};
use corral_dataset::Dataset;

use super::line_index::LineIndex;
use super::line_scanner::{LineSyntax, MalformedQuoteError};
use super::line_syntax::{detect_line_syntax, has_extension};
use super::settings::{Quoting, RecordEnds, RecordFormat};

/// The number of bytes, from the start of the input, from which its format is detected.
const SAMPLE_BYTES: u64 = 1 << 20;
/// A text file up to this size has its lines counted before the run starts, which takes a fraction
/// of a second. A larger one is indexed in the background, and `--parts` then divides its bytes
/// evenly instead of its lines.
const MAX_EAGER_INDEX_BYTES: u64 = 256 << 20;

/// A format whose files are invalid once they are split.
struct PackedFormat {
    signature: &'static [u8],
    /// Raw binary records may start with any bytes, so they are refused only with such an extension.
    extensions: &'static [&'static str],
    description: &'static str,
    help: &'static str,
}

#[rustfmt::skip]
const PACKED_FORMATS: &[PackedFormat] = &[
    PackedFormat { signature: b"\x1f\x8b", extensions: &["gz", "tgz", "bgz"], description: "compressed with gzip", help: "decompress it with gunzip" },
    PackedFormat { signature: b"\x1f\x9d", extensions: &["z"], description: "compressed with compress", help: "decompress it with uncompress" },
    PackedFormat { signature: b"\x28\xb5\x2f\xfd", extensions: &["zst"], description: "compressed with zstd", help: "decompress it with unzstd" },
    PackedFormat { signature: b"\x50\x2a\x4d\x18", extensions: &["zst"], description: "compressed with pzstd", help: "decompress it with unzstd" },
    PackedFormat { signature: b"BZh?1AY&SY", extensions: &["bz2"], description: "compressed with bzip2", help: "decompress it with bunzip2" },
    PackedFormat { signature: b"\xfd7zXZ\0", extensions: &["xz"], description: "compressed with xz", help: "decompress it with unxz" },
    PackedFormat { signature: b"\x5d\0\0", extensions: &["lzma"], description: "compressed with lzma", help: "decompress it with unlzma" },
    PackedFormat { signature: b"\x04\x22\x4d\x18", extensions: &["lz4"], description: "compressed with lz4", help: "decompress it with unlz4" },
    PackedFormat { signature: b"7z\xbc\xaf\x27\x1c", extensions: &["7z"], description: "a compressed 7-Zip archive", help: "extract it with 7z" },
    PackedFormat { signature: b"PK\x03\x04", extensions: &["zip", "xlsx", "ods", "npz"], description: "a compressed zip archive, as .xlsx and .npz files are", help: "extract it, or save the table as CSV" },
    PackedFormat { signature: b"\xd0\xcf\x11\xe0", extensions: &["xls"], description: "an Excel workbook", help: "save the table as CSV" },
    PackedFormat { signature: b"PAR1\x15", extensions: &["parquet"], description: "a Parquet file", help: "save the table as CSV" },
    PackedFormat { signature: b"\xff\xfe", extensions: &[], description: "UTF-16 or UTF-32 text", help: "save it as UTF-8, or convert it with iconv" },
    PackedFormat { signature: b"\xfe\xff", extensions: &[], description: "UTF-16 text", help: "save it as UTF-8, or convert it with iconv" },
];

impl PackedFormat {
    /// A `?` in the signature matches any byte.
    fn matches_sample(&self, sample: &[u8]) -> bool {
        sample.len() >= self.signature.len()
            && std::iter::zip(self.signature, sample)
                .all(|(&expected, &actual)| expected == actual || expected == b'?')
    }
}

/// The records of the input.
pub enum Records {
    FixedSize {
        record_count: u64,
        record_bytes: u64,
    },
    Lines(Box<LineIndex>),
}

impl Records {
    /// Opens the bytes of `dataset`, which are those of the file at `path`.
    ///
    /// `is_split` is false if the program receives the whole file, which may then have any format.
    pub fn open(
        dataset: &Arc<dyn Dataset>,
        path: &Path,
        format: RecordFormat,
        is_split: bool,
    ) -> Result<Self> {
        let file_bytes = dataset.shape().row_count;
        let mut sample = vec![0; file_bytes.min(SAMPLE_BYTES) as usize];
        dataset.read_rows(0..sample.len() as u64, &mut sample)?;
        if is_split {
            check_splittable(&sample, path, format)?;
        }
        match format {
            RecordFormat::Bytes(record_bytes) => {
                ensure!(
                    file_bytes.is_multiple_of(record_bytes),
                    "the input holds {} bytes, which is not a whole number of {record_bytes}-byte records\n  \
                     help: check --record-bytes, or use --lines for text",
                    format_thousands(file_bytes)
                );
                Ok(Self::FixedSize {
                    record_count: file_bytes / record_bytes,
                    record_bytes,
                })
            }
            RecordFormat::Lines { header, quoting } => {
                let mut quoting = quoting;
                if quoting.is_none() && has_extension(path, &["csv"]) {
                    quoting = Some(Quoting::Csv);
                }
                let detect_syntax = |quoting| detect_line_syntax(&sample, path, header, quoting);
                let mut lines = index_lines(dataset, header, detect_syntax(quoting));
                // A file that only resembles CSV, and then breaks its rules, is plain text. So is
                // one that need not be split.
                if (quoting.is_none() || !is_split)
                    && let Err(error) = &lines
                    && error.is::<MalformedQuoteError>()
                {
                    lines = index_lines(dataset, header, detect_syntax(Some(Quoting::None)));
                }
                let lines = lines.with_context(|| format!("cannot split {}", path.display()))?;
                Ok(Self::Lines(Box::new(lines)))
            }
        }
    }

    /// Returns how the records that have been indexed differ from lines that end in LF, if they do.
    pub fn describe_record_ends(&self) -> Option<RecordEnds> {
        match self {
            Self::FixedSize { .. } => None,
            Self::Lines(lines) => lines.describe_record_ends(),
        }
    }
}

/// Whether all the lines of a file of `file_bytes` are counted before the run starts.
pub fn is_indexed_eagerly(file_bytes: u64) -> bool {
    file_bytes <= MAX_EAGER_INDEX_BYTES
}

fn index_lines(
    dataset: &Arc<dyn Dataset>,
    header_line_count: u64,
    syntax: LineSyntax,
) -> Result<LineIndex> {
    let mut lines = LineIndex::new(dataset.clone(), header_line_count, syntax)?;
    if is_indexed_eagerly(lines.body_range().end) {
        lines.count_lines_up_to(u64::MAX)?;
    } else {
        lines.find_line_at_or_after(SAMPLE_BYTES)?;
    }
    Ok(lines)
}

/// Fails if the file at `path`, which starts with `sample`, has one of the [`PACKED_FORMATS`].
fn check_splittable(sample: &[u8], path: &Path, format: RecordFormat) -> Result<()> {
    let is_text = matches!(format, RecordFormat::Lines { .. });
    for packed in PACKED_FORMATS {
        if packed.matches_sample(sample) && (is_text || has_extension(path, packed.extensions)) {
            bail_usage!(
                "cannot split {} into records, because it is {}\n  help: {}",
                path.display(),
                packed.description,
                packed.help
            );
        }
    }
    Ok(())
}
