//! Text tables and electrode layouts, in the notations that spreadsheets and scripts produce.

use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations};

/// Formats a three-channel recording as fractional values. `format_prefix` takes the row index.
fn format_rows(
    recording: &TestRecording,
    format_prefix: impl Fn(usize) -> String,
    separator: &str,
) -> String {
    let mut text = String::new();
    for (row, frame) in recording.values.chunks(3).enumerate() {
        let cells: Vec<String> = frame
            .iter()
            .map(|value| format!("{:.2}", value / 4.0 - 9.0))
            .collect();
        text += &format!("{}{}\n", format_prefix(row), cells.join(separator));
    }
    text
}

#[test]
fn every_table_notation_gives_same_r() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(3, 40_000);
    let format_plain = |separator| format_rows(&recording, |_| String::new(), separator);
    let rows_with_time = format_rows(&recording, |row| format!("{:.3},", row as f64 / 256.0), ",");
    let utf16: Vec<u8> = format!("\u{feff}a\tb\tc\n{}", format_plain("\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let tables: [(Vec<u8>, &str); 11] = [
        (format_plain(",").into(), "0, 1, 2"),
        (
            format!("\u{feff}\"a\",\"b, too\",\"c\"\n{}", format_plain(", "))
                .replace('\n', "\r\n")
                .into(),
            "a, b, too, c",
        ),
        (
            format!(
                "Retina 7;;\n\na;b;c\nuV;uV;uV\n{};;\n\n",
                format_plain(";").replace('.', ",")
            )
            .into(),
            "a, b, c",
        ),
        (
            format!("# a b c\n{}", format_plain("   ").replace('\n', " \r")).into(),
            "a, b, c",
        ),
        (
            format!("a,b,c,\n{}", format_plain(",").replace('\n', ",\n")).into(),
            "a, b, c",
        ),
        (
            format!("47,12,21\n{}", format_plain(",")).into(),
            "47, 12, 21",
        ),
        (format!("TIME [s],a,b,c\n{rows_with_time}").into(), "256 Hz"),
        (
            format!(
                ",a,b,c\n{}",
                format_rows(&recording, |row| format!("{row},"), ",")
            )
            .into(),
            "a, b, c",
        ),
        (
            format!(
                "\"a\" \"b\" \"c\"\n{}",
                format_rows(&recording, |row| format!("\"r{row}\" "), " ")
            )
            .into(),
            "a, b, c",
        ),
        (
            format!(
                "state|a|b|c\n{}",
                format_rows(&recording, |_| "at rest|".into(), "|")
            )
            .into(),
            "left out  state",
        ),
        (utf16, "a, b, c"),
    ];
    for (bytes, expected_info) in tables {
        directory.write("in.csv", bytes);
        directory
            .run_corral("info in.csv")
            .assert_output_contains("samples   40,000")
            .assert_output_contains(expected_info);
        directory.run_corral("correlate in.csv --window 9000 --step 4000 --out out --force");
        assert_correlations(
            &directory,
            &recording.compute_correlations(9000, 4000),
            1e-6,
        );
    }
    directory.write("in.csv", rows_with_time);
    directory.assert_fails("info in.csv", 2, "--drop 0");
}

#[test]
fn invalid_table_row_is_reported_with_line_number() {
    let directory = TestDirectory::new();
    let table = format_rows(&TestRecording::random(3, 30_000), |_| String::new(), ",");
    for (line, message) in [
        ("1,2 V,3", "has \"2 V\" where"),
        ("1,2", "has 2 cells"),
        ("1,2,3,4", "has 4 cells"),
    ] {
        directory.write("in.csv", format!("a,b,c\r\n{table}\n{line}\n{table}"));
        directory
            .spawn_corral("correlate in.csv --out out --force")
            .expect_exit(1)
            .assert_output_contains("line 30003 of")
            .assert_output_contains(message);
    }
    directory.write("in.csv", format!("a,b,c\n{table}#N/A,NA,3\n4,,5\n{table}"));
    directory
        .run_corral("correlate in.csv --window 10000 --step 10000 --out out --force")
        .assert_output_contains("not finite: channel a in 1 window, channel b in 1 window");
    directory.write("in.tsv", "1,234\t999\n".repeat(9));
    directory.assert_fails("info in.tsv", 1, "decimals or thousands");
}

#[test]
fn layout_matches_channels_by_label_not_order() {
    let directory = TestDirectory::new();
    directory.write(
        "in.csv",
        "label,1,2,3,4\n47,1,3,2,4\n12,1,3,2,4\n21,1,2,3,4\n",
    );
    let read_positions = |flags: &str| {
        directory.run_corral(&format!(
            "correlate in.csv --time-axis 1 {flags} --out out --force"
        ));
        let select_position = |line: &String| {
            line.split(',')
                .skip(2)
                .take(3)
                .collect::<Vec<_>>()
                .join(" ")
        };
        directory.read_lines("out/channels.csv")[1..]
            .iter()
            .map(select_position)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        read_positions(""),
        ["47 3.0 6.0", "12 0.0 1.0", "21 1.0 0.0"]
    );
    assert_correlations(&directory, &[vec![1.0, 0.8, 0.8]], 1e-7);
    for layout in [
        "My array\nName;Y (µm);X (µm)\n\n21;6;5\n12;4;3\n99;0;0\n47;2;1,5\n",
        "channel,x,y\n2,5,6\n0,1.5,2\n1,3,4\n",
        "1.5 2\n3 4\n5 6",
        r#"{"probes": [{"contact_positions": [[5, 6], [0, 0], [1.5, 2], [3, 4]], "device_channel_indices": [2, -1, 0, 1]}]}"#,
    ] {
        directory.write("layout", layout);
        assert_eq!(
            read_positions("--layout layout"),
            ["47 1.5 2.0", "12 3.0 4.0", "21 5.0 6.0"],
            "{layout}"
        );
    }
    directory.write("layout", "channel,x,y\n1,5,6\n2,1,2\n3,3,4\n");
    directory.assert_fails(
        "info in.csv --time-axis 1 --layout layout",
        1,
        "its number from 0",
    );
}

#[test]
fn timestamps_determine_sample_rate_and_gaps() {
    let directory = TestDirectory::new();
    let format_table = |date: &str, zone: &str| {
        let format_row = |row: u32| {
            format!(
                "{date}{}:00:00.{:02}{zone},{},{}\n",
                10 + row / 50,
                row % 50,
                row % 7,
                row % 5
            )
        };
        format!("time,a,b\n{}", (0..100).map(format_row).collect::<String>())
    };
    for (date, zone) in [
        ("2024-01-31 ", ""),
        ("2024-01-31T", "Z"),
        ("2024-01-31 ", "+01:00"),
        ("", ""),
    ] {
        directory.write("in.csv", format_table(date, zone));
        directory.run_corral("correlate in.csv --out out --force");
        assert_eq!(
            directory.read_column("out/windows.csv", "start_s"),
            [0.0, 3600.0],
            "{date} {zone}"
        );
        assert_eq!(
            directory.read_json("out/run.json")["facts"]["rate_hz"],
            100.0
        );
    }
    directory.write("in.csv", format_table("01/02/2024 ", ""));
    directory
        .run_corral("correlate in.csv --out out --force")
        .assert_output_contains("no gaps were looked for");
}
