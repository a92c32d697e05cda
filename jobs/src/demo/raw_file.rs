//! Writes a simulated recording as an MC_DataTool export, and recognises such a file.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};

/// The first lines of the header, which identify a demo recording.
const HEADER_PREFIX: &[u8] =
    b"MC_DataTool binary conversion\r\nVersion 2.6.15\r\nMC_REC file = \"simulated by corral demo\"\r\n";

/// Creates `path` with a header, and calls `write_samples` to append little-endian `i16` frames.
/// `positions` has each electrode's column and row on an 8 x 8 grid, from 0.
pub fn write_raw_file(
    path: &Path,
    sample_rate: usize,
    positions: &[[usize; 2]],
    write_samples: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<()> {
    let labels: Vec<String> = positions
        .iter()
        .map(|[column, row]| format!("El_{}{}", column + 1, row + 1))
        .collect();
    let write_file = || {
        let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
        file.write_all(HEADER_PREFIX)?;
        write!(file, "Sample rate = {sample_rate}\r\nADC zero = 0\r\n")?;
        file.write_all(b"El = 0.1\xb5V/AD\r\n")?;
        write!(file, "Streams = {}\r\nEOH\r\n", labels.join(";"))?;
        write_samples(&mut file)?;
        file.flush()
    };
    write_file().with_context(|| format!("cannot write {}", path.display()))
}

/// Returns whether the demo wrote `path`, which is therefore safe to overwrite.
pub fn is_demo_recording(path: &Path) -> bool {
    has_prefix(path, HEADER_PREFIX)
}

/// Returns whether the file at `path` starts with `expected`.
pub fn has_prefix(path: &Path, expected: &[u8]) -> bool {
    let mut prefix = vec![0; expected.len()];
    let result = File::open(path).and_then(|mut file| file.read_exact(&mut prefix));
    result.is_ok() && prefix == expected
}
