//! Footers, remarks and invalid cells in spike tables.

use serde_json::json;

use super::read_info;
use crate::harness::TestDirectory;

const LONG_TABLE: &str = "unit,time_s\na,1.5\nb,2.5\nc,2.75\na,3\nb,3.5\nc,4\n";
const WIDE_TABLE: &str = "a,b,c\n1.5,2.5,2.75\n3,3.5,4\n";

#[test]
fn footers_and_remarks_are_neither_spikes_nor_channels() {
    let directory = TestDirectory::new();
    for table in [
        format!("{LONG_TABLE}\nTotal,17.25\r\nMean:,2.875\r\n"),
        format!("```csv\n{LONG_TABLE}```\n"),
        format!("{WIDE_TABLE}Sum,6,6.75\n-----\n"),
        format!("{WIDE_TABLE}\nExported on 2024-01-02\nEND\n"),
        "a,b,c,event\n1.5,2.5,2.75,washed\n3,3.5,4,\n".to_owned(),
        "a,Remarks,b,c\n1.5,checked,2.5,2.75\n3,checked,3.5,4\n".to_owned(),
    ] {
        directory.write("in.csv", &table);
        let info = read_info(&directory, "in.csv --start 0s --time-unit s");
        assert_eq!(info["labels"], json!(["a", "b", "c"]), "{table}");
        assert_eq!(info["spikes"], 6, "{table}");
        assert_eq!(info["observed_s"], json!([[0.0, 4.000000001]]), "{table}");
    }
}

#[test]
fn channel_with_the_name_of_a_statistic_keeps_its_last_spike() {
    let directory = TestDirectory::new();
    directory.write("in.csv", LONG_TABLE.replace("c,", "Max,"));
    assert_eq!(read_info(&directory, "in.csv")["spikes"], 6);
}

#[test]
fn text_among_the_times_of_a_wide_table_is_rejected_with_its_line() {
    let directory = TestDirectory::new();
    for (table, message) in [
        (WIDE_TABLE.replace("1.5", "about 1.5"), "line 2 has \"about"),
        ("a,b,c\n1x,2,3\n4,5,6\n".to_owned(), "line 2 has \"1x"),
        (format!("{WIDE_TABLE}day two\n5,6,7\n"), "line 4 has \"day"),
        ("site,x,y\na,1.5,2\nb,2.5,3\n".to_owned(), "line 2 has \"a"),
    ] {
        directory.write("in.csv", table);
        directory.assert_fails("info in.csv --start 0s --time-unit s", 1, message);
    }
}

#[test]
fn time_heading_may_name_its_origin() {
    let directory = TestDirectory::new();
    for heading in [
        "time_from_stim_s",
        "Spike time since trial start (s)",
        "timeRelStimulus_s",
        "stim_aligned_time_s",
    ] {
        let table = format!("unit,stim_time_s,{heading}\na,90,1.5\nb,90,2.5\na,90,4\n");
        directory.write("in.csv", table);
        let info = read_info(&directory, "in.csv");
        assert_eq!(info["labels"], json!(["a", "b"]), "{heading}");
        assert_eq!(info["observed_s"], json!([[1.5, 4.000000001]]), "{heading}");
    }
    // A time on the session's clock is preferred.
    let table = "unit,spike_time_from_stim_s,time_s\na,1.5,11.5\nb,2.5,12.5\n";
    directory.write("in.csv", table);
    assert_eq!(read_info(&directory, "in.csv")["observed_s"][0][0], 11.5);
}

#[test]
fn runs_and_stimuli_are_not_overlaid_without_a_trial_column() {
    let directory = TestDirectory::new();
    let rows = "a,1,1\nb,1,2\na,1,4\nb,2,1.5\na,2,2.5\nb,2,3\n";
    for (headings, expected_span_count) in [
        ("run,time_s", 2),
        ("Block No,time_s", 2),
        ("stim,time_from_stim_s", 2),
        ("stim,time_s", 1),
        ("stim,time_since_start_s", 1),
    ] {
        directory.write("in.csv", format!("unit,{headings}\n{rows}"));
        let info = read_info(&directory, "in.csv");
        let spans = info["observed_s"].as_array().unwrap();
        assert_eq!(spans.len(), expected_span_count, "{headings}");
    }
}

/// Returns the spike count of `table`, and the messages of its findings about excluded data.
fn read_exclusions(directory: &TestDirectory, table: &str) -> (u64, Vec<String>) {
    directory.write("in.csv", table);
    let info = read_info(directory, "in.csv --start 0s --time-unit s");
    let findings = info["findings"].as_array().unwrap().iter();
    let messages = findings
        .filter(|finding| finding["kind"] == "excluded_data")
        .map(|finding| finding["message"].as_str().unwrap().to_owned());
    (info["spikes"].as_u64().unwrap(), messages.collect())
}

#[test]
fn spike_without_a_finite_time_is_counted() {
    let directory = TestDirectory::new();
    for cell in ["NaN", "", "n/a", "inf", "-Infinity", "#N/A", "#DIV/0!"] {
        let mut cases = vec![
            (LONG_TABLE.replace("2.5", cell), 5, "1 row", 3),
            (format!("{LONG_TABLE}d,{cell}\nd,{cell}\n"), 6, "2 rows", 8),
            (WIDE_TABLE.replace("2.5", cell), 5, "1 cell", 2),
        ];
        if !cell.is_empty() {
            let headerless_table = LONG_TABLE.replace("unit,time_s", &format!("a,{cell}"));
            cases.push((headerless_table, 6, "1 row", 1));
            let table = format!("{WIDE_TABLE}{cell},{cell},{cell}\n5,6,7\n");
            cases.push((table, 9, "3 cells", 4));
        }
        for (table, spike_count, count, line_number) in cases {
            let message = format!(
                "left out: {count} of the table without a finite time, the first in line {line_number}"
            );
            let actual = read_exclusions(&directory, &table);
            assert_eq!(actual, (spike_count, vec![message]), "{table}");
        }
    }
}

#[test]
fn declarations_and_padding_are_not_counted() {
    let directory = TestDirectory::new();
    for cell in ["NaN", "", "inf", "#N/A"] {
        for table in [
            format!("{LONG_TABLE}d,{cell}\n"),
            format!("unit,trial,time_s\na,1,1\na,1,2\nb,1,3\nb,1,4\na,2,{cell}\nb,2,1\nb,2,2\n"),
            format!("a,b,c\n1,2,{cell}\n3,4,{cell}\n5,{cell},{cell}\n6\n"),
        ] {
            assert_eq!(read_exclusions(&directory, &table), (6, vec![]), "{table}");
        }
    }
}

#[test]
fn formula_errors_comments_and_unlabelled_columns_are_counted() {
    let directory = TestDirectory::new();
    for (table, expected) in [
        (format!("{LONG_TABLE}d,#VALUE!\n"), "1 row of the table"),
        (format!("{LONG_TABLE},NaN\n"), "1 row of the table"),
        (format!("{WIDE_TABLE}#REF!,,\n"), "1 cell of the table"),
        (
            format!("{LONG_TABLE}#4,5\n# A remark\n"),
            "1 row of the table with a time",
        ),
        (
            "a,,b,c\n1.5,1,2.5,2.75\n3,2,3.5,4\n".to_owned(),
            "2 numbers in column 2",
        ),
    ] {
        let (spike_count, messages) = read_exclusions(&directory, &table);
        assert_eq!(spike_count, 6, "{table}");
        assert!(
            messages.concat().contains(expected),
            "{table}: {messages:?}"
        );
    }
}
