//! TIFF stacks: plain, ImageJ, OME and ScanImage.

use super::assertions::{
    assert_copy_is_complete, assert_matches_reference, assert_rejected, assert_study_streams,
    assert_truncation_is_reported, copy_fixtures, get_info, list_finding_kinds,
};
use crate::harness::TestDirectory;
use crate::oracle::assert_correlations;

/// Builds a TIFF file with `description`, and an 8-bit page of 2 x 1 pixels for each of `pages`.
fn build_tiff(description: &str, pages: &[[u8; 2]]) -> Vec<u8> {
    const HEADER_BYTES: usize = 8;
    let mut body = format!("{description}\0").into_bytes();
    let description_bytes = body.len();
    let pixel_offset = HEADER_BYTES + description_bytes;
    body.extend(pages.as_flattened());
    let mut file = b"II*\0".to_vec();
    file.extend(((HEADER_BYTES + body.len()) as u32).to_le_bytes());
    file.extend(body);
    for index in 0..pages.len() {
        // Each entry is a tag, a type, a count and a value.
        let entries: [(u16, u16, usize, usize); 8] = [
            (256, 4, 1, 2),
            (257, 4, 1, 1),
            (258, 3, 1, 8),
            (262, 3, 1, 1),
            (270, 2, description_bytes, HEADER_BYTES),
            (273, 4, 1, pixel_offset + 2 * index),
            (278, 4, 1, 1),
            (279, 4, 1, 2),
        ];
        file.extend((entries.len() as u16).to_le_bytes());
        for (tag, value_type, count, value) in entries {
            file.extend([tag, value_type].map(u16::to_le_bytes).as_flattened());
            file.extend(
                [count as u32, value as u32]
                    .map(u32::to_le_bytes)
                    .as_flattened(),
            );
        }
        let next_offset = if index + 1 < pages.len() {
            file.len() + 4
        } else {
            0
        };
        file.extend((next_offset as u32).to_le_bytes());
    }
    file
}

#[test]
fn pages_without_a_time_axis_are_frames_only_on_request() {
    let describe_image = |index: usize, channel_count: usize| {
        format!(
            r#"<Image ID="Image:{index}"><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="2" SizeY="1"
            SizeC="{channel_count}" SizeZ="1" SizeT="1"><TiffData IFD="{index}" PlaneCount="{channel_count}"/></Pixels></Image>"#
        )
    };
    let describe_ome = |images: String| {
        format!(
            r#"<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">{images}</OME>"#
        )
    };
    for description in [
        "ImageJ=1.11a\nimages=4\nchannels=4\nhyperstack=true\n".to_owned(),
        describe_ome(describe_image(0, 4)),
        describe_ome((0..4).map(|index| describe_image(index, 1)).collect()),
    ] {
        let directory = TestDirectory::new();
        directory.write(
            "in.tif",
            build_tiff(&description, &[[1, 1], [2, 3], [3, 2], [4, 4]]),
        );
        assert_rejected(&directory, &[("in.tif", 2, "give --time-axis 0")]);
        directory.run_corral("correlate in.tif --time-axis 0 --out out");
        assert_correlations(&directory, &[vec![0.8]], 1e-6);
    }
}

#[test]
fn stacks_match_tifffile_and_roiextractors() {
    assert_matches_reference("tiff");
}

#[test]
fn ambiguous_stack_names_the_cause_and_the_flag() {
    let directory = copy_fixtures();
    let unknown_unit = "unknown_unit.tif --stream channel1/slice1";
    assert_rejected(
        &directory,
        &[
            (unknown_unit, 2, "\"fn\", which is not a known unit"),
            ("order.tif", 2, "channel2  (6 frames)"),
            ("scanimage_mixed.tif", 1, "its pages mix depths"),
            ("contiguous.tif --time-axis 1", 2, "leave out --time-axis 1"),
            ("contiguous.tif --stream channel1", 2, "only one stream"),
        ],
    );
    let info = get_info(&directory, &format!("{unknown_unit} --rate 8"));
    assert_eq!(info["rate_hz"], 8.0);
}

#[test]
fn depths_and_series_are_the_recordings_of_a_study() {
    let directory = copy_fixtures();
    assert_study_streams(&directory, "series.ome.tif", &["series1", "series2"]);
    assert_study_streams(
        &directory,
        "scanimage_later.tif",
        &["slice1", "slice2", "slice3"],
    );
}

#[test]
fn copy_includes_every_file_of_an_ome_set() {
    assert_copy_is_complete(&copy_fixtures(), "set_c1_t1.ome.tif", "new/renamed.ome.tif");
}

#[test]
fn truncated_stack_gives_its_whole_frames() {
    let directory = copy_fixtures();
    for name in ["contiguous.tif", "pages.tif", "scanimage_plane.tif"] {
        assert_truncation_is_reported(&directory, name, None);
    }
    assert_truncation_is_reported(&directory, "hyperstack.tif", Some("channel2/slice3"));

    std::fs::remove_file(directory.path("set_c0_t1.ome.tif")).unwrap();
    let info = get_info(&directory, "set_c0_t0.ome.tif");
    assert_eq!(info["samples"], 4);
    assert_eq!(list_finding_kinds(&info), ["truncated"]);
}

#[test]
fn ome_stream_starts_at_the_delta_t_of_its_first_plane() {
    let directory = TestDirectory::new();
    // Two channels alternate every 250 ms, from 7 s on.
    let planes: String = (0..8)
        .map(|page| {
            let position = format!(r#"TheZ="0" TheC="{}" TheT="{}""#, page % 2, page / 2);
            let milliseconds = 7000 + 250 * page;
            format!(r#"<Plane {position} DeltaT="{milliseconds}" DeltaTUnit="ms"/>"#)
        })
        .collect();
    let description = format!(
        r#"<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image>
        <Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="2" SizeY="1" SizeC="2" SizeZ="1" SizeT="4">
        <TiffData/>{planes}</Pixels></Image></OME>"#
    );
    directory.write("in.ome.tif", build_tiff(&description, &[[1, 2]; 8]));
    for (stream, expected_seconds) in [("channel1", 7.0), ("channel2", 7.25)] {
        let info = get_info(&directory, &format!("in.ome.tif --stream {stream}"));
        assert_eq!(info["start_s"], expected_seconds);
        assert_eq!(info["rate_hz"], 2.0);
    }
}
