//! Where the traces are: textual headers, the fields of revision 2, trailers and truncation.

use corral_dataset::{LocalFileSystem, ReadOptions, Source};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::test_file::{TestFile, generate_traces, read_channels, read_info, stack_by_receiver};
use crate::harness::TestDirectory;

fn encode_text_record(text: &[u8], padding: u8) -> Vec<u8> {
    let mut record = text.to_vec();
    record.resize(3200, padding);
    record
}

/// Asserts that `bytes` hold `expected` as a recording and as a survey, and have no finding.
#[track_caller]
fn assert_clean_traces(bytes: Vec<u8>, expected: &[Vec<f32>]) {
    let directory = TestDirectory::new();
    directory.write("in.sgy", bytes);
    assert_eq!(read_channels(&directory, "in.sgy"), expected);
    assert_eq!(stack_by_receiver(&directory, "in.sgy"), expected);
    assert_eq!(read_info(&directory, "in.sgy")["findings"], json!([]));
}

#[test]
fn first_trace_is_found_after_a_tape_label_and_extended_textual_headers() {
    let traces = generate_traces(3, 20);
    let plain = TestFile::from_floats(&traces);
    let label = format!("{:128}", "   1SY2.1RECORDB2");
    assert_clean_traces([label.into_bytes(), plain.encode()].concat(), &traces);

    let ebcdic_end = b"\x4d\x4d\xe2\xc5\xc7\x7a\x40\xc5\x95\x84\xe3\x85\xa7\xa3\x5d\x5d";
    for end_record in [
        encode_text_record(b"((SEG: EndText))", b' '),
        encode_text_record(ebcdic_end, 0x40),
    ] {
        let mut file = plain.clone();
        file.set_field(3505, (-1_i16).to_be_bytes());
        file.header
            .extend(encode_text_record(b"((Lab: Notes))", b' '));
        file.header.extend(end_record);
        assert_clean_traces(file.encode(), &traces);
    }

    let mut file = plain;
    file.set_revision_2(0);
    file.header.extend([b' '; 100]);
    file.set_field(3521, 3700_u64.to_be_bytes());
    assert_clean_traces(file.encode(), &traces);
}

#[test]
fn revision_2_fields_are_ignored_in_an_older_file() {
    let traces = generate_traces(3, 20);
    let mut file = TestFile::from_floats(&traces);
    file.header[3260..3500].fill(0x7a);
    file.header[3504..].fill(0x7a);
    assert_clean_traces(file.encode(), &traces);
}

#[test]
fn trailer_is_not_read_as_traces() {
    // A trace has 320 bytes, so the trailer has the size of 20 traces.
    let traces = generate_traces(3, 20);
    for (record_count, trace_count) in [(2_i32, 0_u64), (-1, 0), (-1, 3), (3, 0)] {
        let mut file = TestFile::from_floats(&traces);
        file.set_revision_2(1);
        file.set_field(3513, trace_count.to_be_bytes());
        file.set_field(3529, record_count.to_be_bytes());
        file.trailer = encode_text_record(b"((SEG:UserData))", b' ').repeat(2);
        assert_clean_traces(file.encode(), &traces);
    }
}

#[test]
fn additional_trace_headers_are_skipped_and_extension_1_overrides_coordinates() {
    let directory = TestDirectory::new();
    let traces = generate_traces(3, 20);
    for minor_revision in [0, 1] {
        let mut file = TestFile::from_floats(&traces);
        file.set_revision_2(minor_revision);
        // Revision 2.1 has a count of two bytes, and then the survey type.
        file.set_field(
            3507,
            [[0, 0, 0, 2], [0, 2, 0, 18]][usize::from(minor_revision)],
        );
        for index in 0..3 {
            file.trace_headers[index].extend([0; 232]);
            file.trace_headers[index].extend(b"SEG00001");
            file.trace_headers[index].extend([0xff; 240]);
            let x = 5e9 + 12.5 * index as f64;
            file.set_trace_field(index, 240 + 113, x.to_be_bytes());
        }
        assert_clean_traces(file.encode(), &traces);
        directory.write("in.sgy", file.encode());
        let info = read_info(&directory, "in.sgy");
        assert_eq!(info["receivers"]["x"], json!([5e9, 5e9 + 25.0]));
    }
}

#[test]
fn extended_sample_count_and_interval_survive_stacking_and_resampling() {
    let directory = TestDirectory::new();
    let traces = generate_traces(2, 70_001);
    let mut file = TestFile::from_floats(&traces);
    file.set_revision_2(0);
    file.set_field(3269, 70_001_u32.to_be_bytes());
    file.set_field(3273, 62.5_f64.to_be_bytes());
    file.set_all_traces(117, 62_u16.to_be_bytes());
    directory.write("in.sgy", file.encode());
    for flags in ["", "--gain 0"] {
        assert!(stack_by_receiver(&directory, &format!("in.sgy {flags}")) == traces);
        assert!(read_channels(&directory, "out/stack.sgy") == traces);
        assert_eq!(read_info(&directory, "out/stack.sgy")["rate_hz"], 16_000.0);
    }

    let evaluate_pulse = |seconds: f32| (-((seconds - 0.02) / 0.004).powi(2)).exp();
    let pulse: Vec<f32> = (0..641)
        .map(|index| evaluate_pulse(index as f32 * 62.5e-6))
        .collect();
    let mut file = TestFile::from_floats(&[pulse.clone(), pulse]);
    file.set_revision_2(0);
    file.set_field(3273, 62.5_f64.to_be_bytes());
    directory.write("pulse.sgy", file.encode());
    let resampled = &stack_by_receiver(&directory, "pulse.sgy --interval 0.1ms")[0];
    assert_eq!(resampled.len(), 401);
    for (index, actual) in resampled.iter().enumerate() {
        assert!(
            (actual - evaluate_pulse(index as f32 * 1e-4)).abs() < 1e-5,
            "{index}"
        );
    }
}

#[test]
fn truncated_file_gives_its_whole_traces_and_a_finding() {
    let directory = TestDirectory::new();
    let traces = generate_traces(5, 20);
    let mut file = TestFile::from_floats(&traces);
    // As in many real files, the trace headers have the count from before the traces were cropped.
    // With that count, the truncated file has exactly three traces.
    file.set_all_traces(115, 70_u16.to_be_bytes());
    directory.write("shots/in.sgy", &file.encode()[..3600 + 3 * 520]);
    directory.write("virtual.toml", "survey = 'shots'");
    let message = "after 4 whole traces, it has only 280 of the next trace's 320 bytes";
    for input in ["shots/in.sgy", "virtual.toml"] {
        assert_eq!(read_channels(&directory, input), traces[..4]);
        directory
            .run_corral(&format!("correlate {input} --force --out correlations"))
            .assert_output_contains(message);
    }
    for input in ["shots/in.sgy", "shots", "virtual.toml"] {
        assert_eq!(
            read_info(&directory, input)["findings"][0]["kind"],
            "truncated"
        );
    }
    for input in ["shots", "shots --gain 0", "virtual.toml"] {
        assert_eq!(stack_by_receiver(&directory, input), traces[..4]);
        let findings = &directory.read_json("out/run.json")["findings"];
        assert_eq!(findings[0]["kind"], "truncated", "{input}");
        assert!(findings[0]["message"].as_str().unwrap().ends_with(message));
    }

    file.set_revision_2(1);
    file.set_field(3513, 9_u64.to_be_bytes());
    directory.write("declared.sgy", file.encode());
    directory
        .run_corral("info declared.sgy")
        .assert_output_contains("it has 5 whole traces, and its header declares 9");
}

#[test]
fn traces_of_varying_length_are_not_taken_for_a_truncated_file() {
    let directory = TestDirectory::new();
    let mut traces = generate_traces(5, 20);
    traces[2].truncate(15);
    let mut file = TestFile::from_floats(&traces);
    file.set_trace_field(2, 115, 15_u16.to_be_bytes());
    directory.write("in.sgy", file.encode());
    directory.assert_fails("info in.sgy", 1, "vary in length");
    directory.assert_fails("stack in.sgy --by receiver --out out", 1, "vary in length");
}

#[test]
fn corrupt_header_fields_are_read_or_rejected() {
    let directory = TestDirectory::new();
    let mut file = TestFile::from_floats(&generate_traces(3, 20));
    file.set_revision_2(1);
    file.set_field(3507, 1_u16.to_be_bytes());
    for header in &mut file.trace_headers {
        header.resize(480, 0);
    }
    let original = file.encode();
    directory.write("in.sgy", &original);
    let source = Source::new(&directory.path("in.sgy"), ReadOptions::default()).unwrap();
    let mut rng = SmallRng::seed_from_u64(18);
    let mut rejected_count = 0;
    let round_count = 2000;
    for _ in 0..round_count {
        let mut bytes = original.clone();
        for _ in 0..3 {
            let fields = [3216..3226, 3268..3300, 3500..3532, 3600..4640];
            let range = fields[rng.random_range(0..fields.len())].clone();
            bytes[rng.random_range(range)] = [1, 0x7f, 0xff][rng.random_range(0..3)];
        }
        directory.write("in.sgy", bytes);
        for result in [
            source.open(&LocalFileSystem),
            source.open_traces(&LocalFileSystem, true),
            source.open_array(&LocalFileSystem),
        ] {
            let Ok(recording) = result else {
                rejected_count += 1;
                continue;
            };
            // Whatever opens must lie within the file.
            let row_count = recording.dataset.shape().row_count;
            recording.dataset.read_f64(0..row_count).unwrap();
        }
    }
    assert!(
        (round_count / 4..3 * round_count).contains(&rejected_count),
        "{rejected_count}"
    );
}
