//! Sample formats and byte orders.

use serde_json::Value;

use super::test_file::{
    BIG_ENDIAN, LITTLE_ENDIAN, PAIR_SWAPPED, TestFile, read_channels, read_info, stack_by_receiver,
};
use crate::harness::{TestDirectory, quote_path, repository_root};

/// For each format code: the hexadecimal bytes of two samples, and their values.
const SAMPLES: [(i16, [&str; 2], [f32; 2]); 14] = [
    (1, ["c276a000", "41100000"], [-118.625, 1.0]),
    (2, ["fffffffe", "00010203"], [-2.0, 66_051.0]),
    (3, ["fffe", "0102"], [-2.0, 258.0]),
    (4, ["00028005", "00000102"], [-1.25, 258.0]),
    (5, ["bfc00000", "47810180"], [-1.5, 66_051.0]),
    (
        6,
        ["bff8000000000000", "40f0203000000000"],
        [-1.5, 66_051.0],
    ),
    (7, ["fffffe", "010283"], [-2.0, 66_179.0]),
    (8, ["fe", "03"], [-2.0, 3.0]),
    (
        9,
        ["fffffffffffffffe", "0000010200000000"],
        [-2.0, 1_108_101_562_368.0],
    ),
    (10, ["80000000", "00010203"], [2_147_483_648.0, 66_051.0]),
    (11, ["fffe", "0102"], [65_534.0, 258.0]),
    (
        12,
        ["8000000000000000", "0000000000010203"],
        [9.223_372e18, 66_051.0],
    ),
    (15, ["fffffe", "010283"], [16_777_214.0, 66_179.0]),
    (16, ["fe", "03"], [254.0, 3.0]),
];

fn parse_hexadecimal(text: &str) -> Vec<u8> {
    let parse_byte = |offset| u8::from_str_radix(&text[offset..offset + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(parse_byte).collect()
}

#[test]
fn every_sample_format_is_decoded_in_every_byte_order() {
    let directory = TestDirectory::new();
    // Long enough for vectorised loops, and for their remainders.
    let indices = [0, 1].map(|trace| (0..37).map(move |sample| (sample / 3 + trace) % 2));
    for (order_index, reorder) in [BIG_ENDIAN, LITTLE_ENDIAN, PAIR_SWAPPED]
        .into_iter()
        .enumerate()
    {
        let mut expected_stack = Vec::new();
        for (code, texts, values) in SAMPLES {
            let stored = indices
                .clone()
                .map(|trace| trace.map(|index| parse_hexadecimal(texts[index])).collect());
            let mut file = TestFile::new(code, reorder, &stored);
            file.set_revision_2(1);
            if order_index == 2 && [7, 15].contains(&code) {
                directory.write("undefined.sgy", file.encode());
                directory.assert_fails("info undefined.sgy", 1, "swapped in pairs");
                continue;
            }
            let expected: [Vec<f32>; 2] = indices
                .clone()
                .map(|trace| trace.map(|index| values[index]).collect());
            for trace_index in 0..2 {
                let x = 10 * (expected_stack.len() + trace_index) as i32;
                file.set_trace_field(trace_index, 81, x.to_be_bytes());
            }
            file.set_all_traces(73, 5_i32.to_be_bytes());
            let name = format!("{order_index}/{code}.sgy");
            directory.write(&name, file.encode());
            assert_eq!(read_channels(&directory, &name), expected, "{name}");
            expected_stack.extend(expected);
        }
        for flags in ["", "--gain 0"] {
            let actual = stack_by_receiver(&directory, &format!("{order_index} {flags}"));
            assert_eq!(actual, expected_stack, "byte order {order_index} {flags}");
        }
    }
}

#[test]
fn files_written_by_segyio_have_its_values() {
    let directory = TestDirectory::new();
    let recordings = repository_root().join("tests/recordings");
    let text = std::fs::read(recordings.join("segy/expected.json")).unwrap();
    let entries: Vec<Value> = serde_json::from_slice(&text).unwrap();
    assert!(!entries.is_empty());
    for entry in entries {
        let path = recordings.join(entry["path"].as_str().unwrap());
        let info = read_info(&directory, &format!("{} --stats", quote_path(&path)));
        for key in ["labels", "samples", "start_s"] {
            assert_eq!(info[key], entry[key], "{key} of {}", path.display());
        }
        for key in ["mean", "std"] {
            let values = info[key].as_array().unwrap();
            for (actual, expected) in values.iter().zip(entry[key].as_array().unwrap()) {
                let error = actual.as_f64().unwrap() - expected.as_f64().unwrap();
                assert!(error.abs() < 1e-9, "{key} of {}: {error}", path.display());
            }
        }
    }
}
