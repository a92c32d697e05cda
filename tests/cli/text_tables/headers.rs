//! Where the samples of a table start and end.

use super::{
    FormatCell, correlate_table, format_plain_rows, format_rows, list_finding_kinds,
    read_channel_column,
};
use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations};

fn create_recording(channel_count: usize, offset: f64) -> TestRecording {
    let mut recording = TestRecording::random(channel_count, 300);
    for value in &mut recording.values {
        *value += offset;
    }
    recording
}

#[test]
fn header_of_integers_is_no_sample() {
    let directory = TestDirectory::new();
    for (header, offset, expected_labels) in [
        ("0,1,2", 32_768.0, ["0", "1", "2"]),
        ("0,1,2", 0.0, ["0", "1", "2"]),
        ("0.0,1.0,2.0", 32_768.0, ["0", "1", "2"]),
        ("1,2,3", 500.0, ["1", "2", "3"]),
        ("47,12,21", 32_768.0, ["47", "12", "21"]),
        ("9,100,60", 0.25, ["9", "100", "60"]),
        (
            "\"Fp1\r\nleft\",\"a \"\"b\"\"\",Cz",
            0.0,
            ["Fp1 left", "\"a \"\"b\"\"\"", "Cz"],
        ),
    ] {
        let recording = create_recording(3, offset);
        correlate_table(
            &directory,
            format!("{header}\n{}", format_plain_rows(&recording)),
            "",
        );
        assert_eq!(read_channel_column(&directory, "label"), expected_labels);
        assert_correlations(&directory, &recording.compute_correlations(300, 1), 1e-6);
    }
}

#[test]
fn first_sample_that_resembles_a_header_is_kept() {
    let directory = TestDirectory::new();
    let ramp: String = (0..40)
        .map(|row| format!("{},{},{}\n", 3 * row, 3 * row + 1, 3 * row + 2))
        .collect();
    let fractions = format_plain_rows(&create_recording(3, 0.5));
    for (table, expected) in [
        (ramp, "samples   40"),
        (format!("a,b,c\n0,1,2\n{fractions}"), "samples   301"),
        (format!("a,b,c\n,5,7\n{fractions}"), "samples   301"),
    ] {
        directory.write("in.csv", table);
        directory
            .run_corral("info in.csv")
            .assert_output_contains(expected);
    }
}

#[test]
fn ambiguous_first_row_needs_header_lines() {
    let directory = TestDirectory::new();
    let counts: String = (0..100)
        .map(|row| format!("{},{}\n", row * row % 3, row % 7 % 2))
        .collect();
    directory.write("in.csv", format!("0,1\n{counts}"));
    directory.assert_fails("info in.csv", 2, "--header-lines");
    directory
        .run_corral("info in.csv --header-lines 0")
        .assert_output_contains("samples   101");
    directory
        .run_corral("info in.csv --header-lines 1")
        .assert_output_contains("samples   100");
}

#[test]
fn invalid_cell_in_first_or_last_row_is_an_error() {
    let directory = TestDirectory::new();
    let fractions = format_plain_rows(&create_recording(2, 0.5));
    let integers = format_plain_rows(&create_recording(2, 0.0));
    for (table, line) in [
        (format!("A,B\nabout 3.5,2.5\n{fractions}"), "line 2 of"),
        (format!("A,B\nabout 3.5,2\n{fractions}"), "line 2 of"),
        (format!("about 3.5,2.5\n{fractions}"), "line 1 of"),
        (format!("12,about 3.5\n{integers}"), "line 1 of"),
        (format!("A,B\n{fractions}about 3.5,2.5\n"), "line 302 of"),
        (format!("A,B\n{fractions}2.5,about 3.5"), "line 302 of"),
    ] {
        directory.write("in.csv", table);
        directory
            .spawn_corral("correlate in.csv --out out --force")
            .expect_exit(1)
            .assert_output_contains(line)
            .assert_output_contains("has \"about 3.5\" where a number should be");
    }
}

#[test]
fn footer_and_incomplete_last_row_are_left_out_and_reported() {
    let directory = TestDirectory::new();
    let recording = create_recording(3, 32_768.0);
    let rows = format_plain_rows(&recording);
    for (ending, expected_kind) in [
        (
            "\nEnd of data\nExported 2024-01-31, by rig 2\n",
            Some("excluded_data"),
        ),
        ("Mean,1.5,2.5,\n", Some("excluded_data")),
        ("Rows: 300", Some("excluded_data")),
        ("32770,327", Some("truncated")),
        ("32770,32771,", Some("truncated")),
        ("32770,32771,327", Some("truncated")),
        ("32770,32771,32\0\0\0", Some("truncated")),
        ("\n# done", None),
    ] {
        correlate_table(&directory, format!("a,b,c\n{rows}{ending}"), "");
        assert_correlations(&directory, &recording.compute_correlations(300, 1), 1e-6);
        assert_eq!(
            list_finding_kinds(&directory),
            Vec::from_iter(expected_kind),
            "{ending:?}"
        );
    }
    correlate_table(&directory, rows.trim_end(), "");
    assert_correlations(&directory, &recording.compute_correlations(300, 1), 1e-6);
}

#[test]
fn quoted_line_breaks_stay_in_their_row_across_blocks() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 30_000);
    let rows = format_rows(&recording, |row, samples| {
        format!("\"row\n{row},\r\n1,2,3\",{samples}")
    });
    correlate_table(&directory, format!("name,a,b\n{rows}"), "");
    assert_correlations(&directory, &recording.compute_correlations(30_000, 1), 1e-6);
}

#[test]
fn flags_that_do_not_apply_are_errors() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 50);
    directory.write("in.csv", format!("a,b\n{}", format_plain_rows(&recording)));
    directory.write("in.npy", recording.encode_int16_npy());
    for (arguments, message) in [
        ("in.csv --time-axis 2", "has only axes 0 and 1"),
        ("in.csv --time-unit ms", "--time-unit needs a column"),
        ("in.csv --stream a", "leave out --stream"),
        (
            "in.npy --header-lines 1",
            "--header-lines is for text tables",
        ),
        ("in.npy --time-unit ms", "--time-unit is for text tables"),
    ] {
        directory.assert_fails(&format!("correlate {arguments} --out out"), 2, message);
    }
}

#[test]
fn rows_of_empty_cells_are_missing_samples() {
    let directory = TestDirectory::new();
    let recording = create_recording(3, 0.5);
    let mut expected = recording.compute_correlations(50, 50);
    expected[0].fill(f64::NAN);
    expected[2].fill(f64::NAN);
    let prefixes: [(&str, FormatCell); 3] = [
        ("", |_| String::new()),
        ("time_s,", |row| format!("{},", row as f64 / 10.0)),
        ("time,", |row| {
            format!("2024-01-31 10:00:{:04.1},", row as f64 / 10.0)
        }),
    ];
    for (heading, format_prefix) in prefixes {
        let rows = format_rows(&recording, |row, samples| {
            let is_missing = row < 5 || row == 120;
            format_prefix(row) + if is_missing { ",," } else { samples }
        });
        for separator in [",", "\t"] {
            let table = format!("{heading}a,b,c\n{rows},,\n,,\n").replace(',', separator);
            correlate_table(&directory, table, "--window 50 --step 50");
            assert_eq!(read_channel_column(&directory, "label"), ["a", "b", "c"]);
            assert_correlations(&directory, &expected, 1e-6);
            directory
                .run_corral("info in.csv")
                .assert_output_contains("samples   300");
        }
    }
}

#[test]
fn spacer_rows_are_not_samples() {
    let directory = TestDirectory::new();
    let recording = create_recording(2, 0.5);
    let timed_rows = format_rows(&recording, |row, samples| {
        let spacer = if row == 100 { ",,\n" } else { "" };
        format!("{spacer}{row},{samples}")
    });
    let below_header = format!("a,b\n,\n{}", format_plain_rows(&recording));
    for table in [&format!("time_s,a,b\n{timed_rows}"), &below_header] {
        correlate_table(&directory, table, "");
        assert_correlations(&directory, &recording.compute_correlations(300, 1), 1e-6);
    }
    directory
        .run_corral("info in.csv --header-lines 1")
        .assert_output_contains("samples   301");
}

#[test]
fn labchart_settings_are_neither_samples_nor_labels() {
    let directory = TestDirectory::new();
    let recording = create_recording(2, 0.5);
    let rows = format_rows(&recording, |row, samples| {
        format!("{},{samples}", row as f64 / 1000.0)
    });
    let header = "Interval=,0.001 s\nChannelTitle=,EEG,LFP\nRange=,10.000 V,2.000 V\n\
                  UnitName=,mV,mV\nTopValue=,10.5,2.5\nBottomValue=,-10,-2\n";
    correlate_table(&directory, format!("{header}{rows}").replace(',', "\t"), "");
    assert_eq!(read_channel_column(&directory, "label"), ["EEG", "LFP"]);
    assert_correlations(&directory, &recording.compute_correlations(300, 1), 1e-6);
}
