//! MC_DataTool's export, and directories with one file per channel.

use serde_json::json;

use super::helpers::{
    assert_close, assert_finding, assert_no_findings, assert_same_samples, encode_int16, get_info,
};
use crate::harness::TestDirectory;
use crate::oracle::TestRecording;

fn build_file(streams: &str, samples: &[u8]) -> Vec<u8> {
    let header = format!(
        "MC_DataTool binary conversion\r\nSample rate = 25000\r\nADC zero = 32768\r\n\
         An = 12.5uV/AD;El = 0.1uV/AD\r\nStreams = {streams}\r\nEOH\r\n"
    );
    [header.as_bytes(), samples].concat()
}

#[test]
fn signed_and_unsigned_exports_with_one_header_give_the_same_values() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(3, 2000);
    let signed = recording.encode_raw(|value| (value as i16 - 30).to_le_bytes());
    let unsigned = recording.encode_raw(|value| (value as u16 + 32738).to_le_bytes());
    directory.write("signed.raw", build_file("El_12;El_13;El_14", &signed));
    directory.write("unsigned.raw", build_file("El_12;El_13;El_14", &unsigned));
    let mean = recording.extract_channel(0).iter().sum::<f64>() / 2000.0;
    for input in ["signed.raw", "unsigned.raw"] {
        assert_same_samples(&directory, input, &recording);
        let info = get_info(&directory, &format!("{input} --stats"));
        assert_close(&info["mean"][0], 0.1 * (mean - 30.0));
    }
    assert_finding(&get_info(&directory, "signed.raw"), "inconsistent", "int16");
    assert_no_findings(&get_info(&directory, "unsigned.raw"));
}

#[test]
fn unclear_signedness_needs_dtype() {
    let directory = TestDirectory::new();
    let cycle: [u16; 12] = [
        10, 65000, 10, 65000, 10, 30000, 35000, 30000, 10, 65000, 10, 65000,
    ];
    let samples: Vec<u8> = cycle
        .repeat(20)
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .collect();
    directory.write("a.raw", build_file("El_12", &samples));
    directory.assert_fails("info a.raw", 2, "--dtype int16");
    for dtype in ["int16", "uint16"] {
        assert_eq!(
            get_info(&directory, &format!("a.raw --dtype {dtype}"))["dtype"],
            dtype
        );
    }
}

#[test]
fn truncated_export_is_read_without_its_inputs_and_reference() {
    let directory = TestDirectory::new();
    let samples = encode_int16(&TestRecording::random(4, 100));
    directory.write(
        "a.raw",
        build_file("An_A1;El_12;El_Ref;El_13", &samples[..797]),
    );
    let info = get_info(&directory, "a.raw");
    assert_eq!(info["samples"], 99);
    assert_eq!(info["labels"], json!(["12", "13"]));
    assert_eq!(info["left_out"], json!(["Ref", "An_A1"]));
    assert_finding(&info, "truncated", "5 bytes");
}

#[test]
fn directory_leaves_out_time_and_reference_files() {
    let directory = TestDirectory::new();
    for stem in ["ch1", "ch2", "ECG", "ref", "time"] {
        directory.write(&format!("in/{stem}.dat"), [1; 20]);
    }
    assert_eq!(
        get_info(&directory, "in --dtype int16")["labels"],
        json!(["ch1", "ch2"])
    );
    let info = get_info(&directory, "in --dtype int16 --pick-labels ECG,ref,time");
    assert_eq!(info["kinds"], json!(["auxiliary", "reference", "counter"]));
}
