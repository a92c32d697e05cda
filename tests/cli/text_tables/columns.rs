//! The kinds and units of a table's columns, and the events in them.

use super::{FormatCell, assert_windows, correlate_table, format_rows, read_channel_column};
use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations};

#[test]
fn counters_and_auxiliary_columns_are_left_out_and_can_be_picked() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 600);
    let columns: [(&str, &str, FormatCell, usize); 9] = [
        (
            "ChannelTitle=",
            "ChannelTitle=",
            |row| format!("{:.3}", row as f64 / 256.0),
            0,
        ),
        (
            "FrameCounter",
            "FrameCounter",
            |row| (row + 1).to_string(),
            0,
        ),
        (
            "Sample Index",
            "Sample Index",
            |row| (row % 256).to_string(),
            0,
        ),
        ("", "index", |row| (row % 300).to_string(), 0),
        ("", "index", |row| row.to_string(), 2),
        ("k", "k", |row| (row + 7).to_string(), 0),
        (
            "Elapsed time (s)",
            "Elapsed time (s)",
            |row| (row as f64 / 8.0).to_string(),
            0,
        ),
        ("time_s", "time_s", |row| (row as f64 / 8.0).to_string(), 2),
        ("Accel X", "Accel X", |row| (row % 7).to_string(), 0),
    ];
    for (heading, label, format_cell, index) in columns {
        let rows = format_rows(&recording, |row, samples| {
            format!("{},{samples}", format_cell(row))
        });
        let table = format!("{heading},A,B\n{rows}");
        assert!(correlate_table(&directory, &table, "").contains(label));
        assert_eq!(read_channel_column(&directory, "label"), ["A", "B"]);
        assert_correlations(&directory, &recording.compute_correlations(600, 1), 1e-6);
        correlate_table(&directory, &table, &format!("--pick {index},1"));
        assert_eq!(read_channel_column(&directory, "label")[0], label);
    }
}

#[test]
fn inputs_are_the_signal_if_there_is_no_other() {
    let directory = TestDirectory::new();
    let rows = format_rows(&TestRecording::random(2, 50), |row, samples| {
        format!("{row},{samples}")
    });
    correlate_table(&directory, format!("time_ms,Analog 1,Analog 2\n{rows}"), "");
    assert_eq!(
        read_channel_column(&directory, "label"),
        ["Analog 1", "Analog 2"]
    );
}

#[test]
fn sparse_text_column_holds_events_and_bad_ones_are_avoided() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 3000);
    for (heading, filler, first_marker_row) in [
        ("Marker", ",", 0),
        ("Marker", ",0", 100),
        ("Marker", "", 2000),
        ("What happened", ",", 2000),
        ("What happened", ",NA", 100),
        ("What happened", "", 100),
    ] {
        let rows = format_rows(&recording, |row, samples| {
            let marker = match row {
                _ if row == first_marker_row => ",stim on",
                2500..2600 => ",BAD_motion",
                _ => filler,
            };
            format!("{},{samples}{marker}", 5000 + 10 * row)
        });
        let table = format!("time_ms,A,B,{heading}\n{rows}");
        assert!(correlate_table(&directory, &table, "").contains(heading));
        assert_eq!(read_channel_column(&directory, "label"), ["A", "B"]);
        assert_windows(&directory, "_s", &[[5.0, 30.0], [31.0, 35.0]]);
        correlate_table(&directory, &table, "--keep-invalid");
        assert_correlations(&directory, &recording.compute_correlations(3000, 1), 1e-6);
    }
}

#[test]
fn text_in_a_mostly_missing_channel_is_an_error() {
    let directory = TestDirectory::new();
    let rows = format_rows(&TestRecording::random(2, 100), |row, samples| match row {
        50 => format!("{samples},oops"),
        60..70 => format!("{samples},{row}"),
        _ => format!("{samples},"),
    });
    directory.write("in.csv", format!("A,B,C\n{rows}"));
    directory.assert_fails("correlate in.csv --out out", 1, "has \"oops\" where");
}

#[test]
fn column_of_accounting_negatives_is_an_error_and_not_left_out() {
    let directory = TestDirectory::new();
    for cell in ["(1.5)", "1.5-"] {
        let rows = format_rows(&TestRecording::random(2, 100), |row, samples| {
            format!("{samples},{}", if row % 4 == 0 { "2.5" } else { cell })
        });
        directory.write("in.csv", format!("A,B,C\n{rows}"));
        directory.assert_fails(
            "correlate in.csv --out out --force",
            1,
            &format!("has {cell:?} where"),
        );
    }
}

#[test]
fn trials_are_segments() {
    let directory = TestDirectory::new();
    let rows = format_rows(&TestRecording::random(2, 300), |row, samples| {
        format!("{},{samples}", row / 100)
    });
    correlate_table(&directory, format!("trial,A,B\n{rows}"), "");
    assert_eq!(read_channel_column(&directory, "label"), ["A", "B"]);
    assert_windows(
        &directory,
        "",
        &[[0.0, 100.0], [100.0, 200.0], [200.0, 300.0]],
    );
}

#[test]
fn error_for_a_single_neural_channel_names_the_excluded_channels() {
    let directory = TestDirectory::new();
    let rows = format_rows(&TestRecording::random(2, 100), |row, samples| {
        format!("{},{samples}", 4 * row)
    });
    let table = format!("time,EEG,ECG\nms,uV,mV\n{rows}");
    directory.write("heart.csv", &table);
    directory.assert_fails("correlate heart.csv --out out", 2, "left out: ECG, time");

    correlate_table(&directory, table, "--pick 0,1");
    assert_eq!(read_channel_column(&directory, "label"), ["EEG", "ECG"]);
}

#[test]
fn units_come_from_headings_or_a_row_of_units() {
    let directory = TestDirectory::new();
    let rows = format_rows(&TestRecording::random(2, 100), |row, samples| {
        format!("{},{samples}", 4 * row)
    });
    for (header, expected_labels, expected_units) in [
        ("time,EEG,LFP\nms,uV,mV", ["EEG", "LFP"], ["uV", "uV"]),
        ("Rig 2\nt,A,B\n[ms],[N],[]", ["A", "B"], ["N", ""]),
        ("t_mSec,A,B", ["A", "B"], ["", ""]),
        ("time,A,B\nms,,", ["A", "B"], ["", ""]),
        (
            "time (ms),A (pA),B (left)",
            ["A (pA)", "B (left)"],
            ["pA", ""],
        ),
        ("time_ms,A_mV,Layer V", ["A_mV", "Layer V"], ["uV", ""]),
    ] {
        correlate_table(&directory, format!("{header}\n{rows}"), "");
        assert_eq!(read_channel_column(&directory, "label"), expected_labels);
        assert_eq!(read_channel_column(&directory, "unit"), expected_units);
        assert_windows(&directory, "_s", &[[0.0, 0.4]]);
    }
}

#[test]
fn directory_of_tables_with_time_columns_has_one_channel_per_file() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 100);
    for channel in 0..2 {
        let single = TestRecording::from_channels(&[&recording.extract_channel(channel)]);
        let rows = format_rows(&single, |row, sample| {
            format!("{},{sample}", 1000 + 4 * row)
        });
        directory.write(
            &format!("in/ch{channel}.csv"),
            format!("time,value\n{rows}"),
        );
    }
    directory.run_corral("correlate in --time-unit ms --out out");
    assert_correlations(&directory, &recording.compute_correlations(100, 1), 1e-6);
    assert_windows(&directory, "_s", &[[1.0, 1.4]]);
}

#[test]
fn heart_and_eye_electrodes_are_left_out() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 100);
    let rows = format_rows(&recording, |row, samples| {
        format!("{},{samples},{}", row % 7, row % 5)
    });
    let output = correlate_table(&directory, format!("VEOG,C3,C4,ECG (mV)\n{rows}"), "");
    assert!(output.contains("left out: VEOG, ECG (mV)"), "{output}");
    assert_correlations(&directory, &recording.compute_correlations(100, 1), 1e-6);
}

#[test]
fn headerless_column_that_ends_early_is_still_a_channel() {
    let directory = TestDirectory::new();
    let rows = format_rows(&TestRecording::random(2, 300), |row, samples| match row {
        ..100 => format!("{}.5,{samples}", row % 7),
        _ => format!(",{samples}"),
    });
    correlate_table(&directory, rows, "--window 100 --step 100");
    assert_eq!(
        directory.read_column("out/windows.csv", "nan_channels"),
        [0.0, 1.0, 1.0]
    );
}

#[test]
fn columns_of_runs_and_codes_are_not_channels_and_each_run_is_a_segment() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 600);
    let columns: [(&str, FormatCell, usize); 8] = [
        ("run", |row| (row / 200).to_string(), 200),
        ("Block No", |row| (row / 100 % 2).to_string(), 100),
        ("subject_id", |_| "17".to_owned(), 600),
        ("session", |row| format!("day {}", row / 300), 300),
        ("trial,run", |row| format!("1,{}", row / 150), 150),
        ("class", |row| (row % 3).to_string(), 600),
        ("day,hour", |row| format!("3,{}", row / 60), 600),
        ("scan", |row| row.to_string(), 600),
    ];
    for (headings, format_cells, segment_length) in columns {
        let rows = format_rows(&recording, |row, samples| {
            format!("{samples},{}", format_cells(row))
        });
        correlate_table(&directory, format!("A,B,{headings}\n{rows}"), "");
        assert_eq!(read_channel_column(&directory, "label"), ["A", "B"]);
        let expected = recording.compute_correlations(segment_length, segment_length);
        assert_correlations(&directory, &expected, 1e-6);
    }
}

#[test]
fn signal_with_the_heading_of_a_code_is_a_channel() {
    let directory = TestDirectory::new();
    let rows = format_rows(&TestRecording::random(2, 100), |row, samples| {
        format!("{samples},{}", (row as f64).sin())
    });
    correlate_table(&directory, format!("Run 1,Group 2,run\n{rows}"), "");
    let labels = read_channel_column(&directory, "label");
    assert_eq!(labels, ["Run 1", "Group 2", "run"]);
}

#[test]
fn signed_integer_signal_with_the_heading_of_a_code_is_a_channel() {
    let directory = TestDirectory::new();
    let rows = format_rows(&TestRecording::random(2, 100), |row, samples| {
        let sample = (100.0 * (row as f64).sin()).round();
        format!("{samples},{sample},{}", [-1, 1][row % 2])
    });
    correlate_table(&directory, format!("CA1,CA3,SUB,class\n{rows}"), "");
    let labels = read_channel_column(&directory, "label");
    assert_eq!(labels, ["CA1", "CA3", "SUB"]);
}
