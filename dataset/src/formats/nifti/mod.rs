//! NIfTI-1 and NIfTI-2: one file or a `.hdr` and `.img` pair, optionally gzipped.
//! Each voxel is a channel.

mod cifti;
mod header;
mod timing;

use std::sync::Arc;

use anyhow::{Result, ensure};

use self::header::Header;
pub use self::timing::get_sidecar_path;
use self::timing::{set_sample_rate, set_start_time};
use super::candidate::{Candidate, Format};
use crate::storage::{
    InflatedStream, ReadAt, SampleOrder, SequentialReader, StoredArray, TableLayout,
};
use crate::stream::Stream;

const GZIP_SIGNATURE: [u8; 2] = [0x1f, 0x8b];

pub const FORMAT: Format = Format {
    name: "nifti",
    detect: is_nifti,
    read: read_stream,
};

fn is_nifti(file: &Candidate) -> bool {
    if file.is_declared_raw() {
        return false;
    }
    let is_pair = file.has_extension(&["img"]) && file.find_sibling("hdr").is_some();
    let has_nifti_name = file.has_extension(&["nii"])
        || file
            .logical_name
            .to_string_lossy()
            .to_lowercase()
            .ends_with(".nii.gz");
    is_pair
        || has_nifti_name
        || decompress_if_gzip(file.source.clone())
            .is_ok_and(|source| Header::read(&*source).is_ok())
}

fn is_gzip(source: &dyn ReadAt) -> bool {
    source
        .read_to_vec(0, 2)
        .is_ok_and(|signature| signature == GZIP_SIGNATURE)
}

fn decompress_if_gzip(source: Arc<dyn ReadAt>) -> Result<Arc<dyn ReadAt>> {
    if !is_gzip(&*source) {
        return Ok(source);
    }
    Ok(Arc::new(InflatedStream::from_gzip(SequentialReader::new(
        source,
    ))?))
}

fn read_stream(file: &Candidate) -> Result<Stream> {
    let open_sibling = |extension| file.open_file(&file.require_sibling(extension)?);
    let header_source = if file.has_extension(&["img"]) {
        open_sibling("hdr")?
    } else {
        file.source.clone()
    };
    let mut source = decompress_if_gzip(header_source)?;
    let header = Header::read(&*source)?;
    if !header.is_single_file() {
        source = open_sibling("img")?;
    }
    let mut stream = if header.is_cifti() {
        cifti::read_stream(file, &header, source)?
    } else {
        read_volumes(file, &header, source)?
    };
    stream.requires_full_decode = is_gzip(&*file.source);
    Ok(stream)
}

fn read_volumes(file: &Candidate, header: &Header, source: Arc<dyn ReadAt>) -> Result<Stream> {
    file.check_time_axis(&[0, 3])?;
    let lengths = header.parse_lengths();
    let [_, _, _, frame_count, extra_lengths @ ..] = lengths;
    ensure!(
        extra_lengths.iter().all(|&length| length <= 1),
        "it has more than four axes: its shape is {lengths:?}"
    );
    let grid = header.create_grid();
    let layout = TableLayout {
        row_count: frame_count,
        column_count: grid.size.iter().copied().fold(1, usize::saturating_mul),
        encoding: header.parse_encoding()?,
    };
    let mut array = StoredArray::new(
        source,
        header.get_data_offset(),
        layout,
        SampleOrder::TimeMajor,
    );
    // Only decoding a compressed file shows its size, so reading it fails if it is truncated.
    if !is_gzip(&*file.source) {
        array.limit_to_stored_frames();
    }
    let mut stream = Stream {
        channel_template: header.create_channel_template(),
        image: Some(grid),
        saturation_limits: None,
        y_points_up: true,
        ..Stream::new(array.into_table()?)
    };
    stream.warn_if_truncated(frame_count);
    let time_step = header.parse_time_step()?;
    set_sample_rate(file, &mut stream, time_step)?;
    set_start_time(file, &mut stream, time_step, header.parse_time_offset()?);
    Ok(stream)
}
