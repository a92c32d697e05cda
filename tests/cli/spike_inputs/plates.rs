//! Wells and sessions in tables and in Axion's files.

use std::collections::BTreeMap;
use std::fs;

use corral_dataset::{LocalFileSystem, ReadOptions, Source};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{
    TOLERANCE, assert_close, compute_sttc, find_extent, format_rows, generate_trains, read_info,
};
use crate::harness::{TestDirectory, repository_root};
use crate::oracle::read_correlations;

const WELLS: [&str; 3] = ["A1", "A2", "B10"];

/// Formats three wells of two electrodes as AxIS does.
fn format_spike_list(trains: &[Vec<f64>], section: &str) -> String {
    let metadata = [
        "Recording Name,plate 7".to_owned(),
        "Description,\"day 14; washed,\r\nthen treated\"".to_owned(),
        "#2 was dry,".to_owned(),
        format!("   Actual File Section Run,{section}"),
    ];
    let spikes = format_rows(trains, |index, time| {
        format!("{time},{}_1{},0.02", WELLS[index / 2], index % 2 + 1)
    });
    let mut text = "\u{feff}Investigator,Day,Time (s),Electrode,Amplitude(mV)\r\n".to_owned();
    for (index, spike) in spikes.lines().enumerate() {
        text += &format!(
            "{},{spike}\r\n",
            metadata.get(index).map_or(",", String::as_str)
        );
    }
    text + "\r\nWell Information\r\nWell,A1,A2,B10\r\nActive,TRUE,TRUE,TRUE\r\nWell Coloring,#00FF00,#00FF00,#00FF00\r\nConcentration,1,2,3\r\n"
}

fn read_fixture(name: &str) -> Vec<u8> {
    fs::read(repository_root().join("tests/recordings/axion").join(name)).unwrap()
}

#[test]
fn each_well_is_a_recording_with_the_span_of_the_plate() {
    let trains = generate_trains(6, 100, 5.0..65.0);
    let extent = find_extent(&trains);
    let rows = format_rows(&trains, |index, time| {
        format!("{},{},{},{time}", index % 2, index / 2, WELLS[index / 2])
    });
    for (table, span) in [
        (
            format!("Channel Label,Well ID,Well Label,time_s\n{rows}"),
            extent.clone(),
        ),
        (format_spike_list(&trains, "0s to 1m10s"), 0.0..70.0),
        (format_spike_list(&trains, "0s to 30s"), extent),
    ] {
        let directory = TestDirectory::new();
        directory.write("plate.csv", table);
        directory.run_corral("correlate plate.csv --measure sttc --threshold 0.5 --out out");
        assert_eq!(directory.read_column("out/metrics.csv", "nodes"), [2.0; 3]);
        for (well, trains) in WELLS.iter().zip(trains.chunks(2)) {
            let actual = read_correlations(&directory, &format!("out/plate-{well}"));
            assert_close(
                actual.concat(),
                &compute_sttc(trains, span.clone(), TOLERANCE),
                1e-8,
            );
        }
        directory.run_corral("correlate plate.csv --measure sttc --stream a2 --out one");
        directory.assert_same_bytes("one/correlations.npy", "out/plate-A2/correlations.npy");
        directory
            .run_corral("info plate.csv")
            .assert_output_contains("B10  (2 channels, 200 spikes)");
        directory.assert_fails("info plate.csv --stream C1", 2, "no single stream");
    }
}

#[test]
fn each_plate_has_its_own_span() {
    let directory = TestDirectory::new();
    directory.write(
        "in.csv",
        "plate,well,unit,sample\nday:1,A1,1,10\nday:1,A1,2,19\nday:2,A1,1,50\nday:2,A1,2,99\n",
    );
    directory.run_corral("correlate in.csv --measure sttc --rate 1000 --out out");
    assert_eq!(
        directory.read_column("out/in-day-1-A1/windows.csv", "end"),
        [20.0]
    );
    assert_eq!(
        directory.read_column("out/in-day-2-A1/windows.csv", "start"),
        [50.0]
    );
}

#[test]
fn changed_plate_is_not_served_from_the_cache() {
    let directory = TestDirectory::new();
    let open_well = |well: Option<&str>| {
        let options = ReadOptions {
            stream: well.map(str::to_owned),
            ..ReadOptions::default()
        };
        let recording =
            Source::new(&directory.path("in.csv"), options)?.open_spikes(&LocalFileSystem);
        recording.map(|recording| recording.dataset.shape().row_count)
    };
    directory.write("in.csv", "unit,time_s\nA1_11,1\nA2_11,2\n");
    assert!(open_well(None).is_err());
    for _ in 0..2 {
        assert_eq!(open_well(Some("A1")).unwrap(), 1);
    }
    directory.write("in.csv", "unit,time_s\nA1_11,1\nA2_11,2\nA2_11,3\n");
    assert_eq!(open_well(Some("A2")).unwrap(), 2);
}

#[test]
fn spk_file_gives_the_spikes_of_the_reference_reader() {
    let directory = TestDirectory::new();
    let trains: BTreeMap<String, Vec<f64>> =
        serde_json::from_slice(&read_fixture("expected.json")).unwrap();
    let trains = Vec::from_iter(trains.into_values());
    let last_spike = find_extent(&trains).end;
    for (name, end) in [("plate", 2.0), ("legacy", last_spike + 1.0 / 12_500.0)] {
        directory.write(&format!("{name}.spk"), read_fixture(&format!("{name}.spk")));
        directory.run_corral(&format!(
            "correlate {name}.spk --measure sttc --dt 20ms --out out-{name}"
        ));
        let start = if name == "plate" {
            0.0
        } else {
            find_extent(&trains).start
        };
        for (well, trains) in ["A1", "B3", "D6"].iter().zip(trains.chunks(3)) {
            let actual = read_correlations(&directory, &format!("out-{name}/{name}-{well}"));
            assert_close(
                actual.concat(),
                &compute_sttc(trains, start..end, 0.02),
                1e-6,
            );
        }
    }
    let info = read_info(&directory, "plate.spk --stream B3");
    assert_eq!(info["labels"], json!(["B3_11", "B3_12", "B3_21"]));
    directory.assert_fails("correlate plate.spk --out out", 2, "--measure sttc");
}

#[test]
fn truncated_spk_file_gives_its_whole_records() {
    let directory = TestDirectory::new();
    let bytes = read_fixture("plate.spk");
    directory.write("in.spk", &bytes[..bytes.len() - 20 * 106 - 50]);
    let info = read_info(&directory, "in.spk --stream A1");
    assert!(
        info["notes"]
            .to_string()
            .contains("truncated after 99 spikes")
    );
    assert!(info["observed_s"][0][1].as_f64().unwrap() < 1.8);
}

#[test]
fn corrupt_plates_are_read_or_rejected() {
    let directory = TestDirectory::new();
    let spike_list = format_spike_list(&generate_trains(6, 3, 0.0..9.0), "0s to 10s");
    let options = ReadOptions {
        stream: Some("A1".to_owned()),
        ..ReadOptions::default()
    };
    let mut rng = SmallRng::seed_from_u64(0);
    for (name, original) in [
        ("plate.spk", read_fixture("plate.spk")),
        ("legacy.spk", read_fixture("legacy.spk")),
        ("list.csv", spike_list.into_bytes()),
    ] {
        let mut rejected_count = 0;
        for _ in 0..400 {
            let mut bytes = original.clone();
            let offset = rng.random_range(0..bytes.len().min(3000));
            match rng.random_range(0..4) {
                0 => bytes.truncate(offset),
                1 => bytes[offset] = rng.random(),
                fill => bytes[offset..]
                    .iter_mut()
                    .take(8)
                    .for_each(|byte| *byte = [0, 255][fill - 2]),
            }
            directory.write(name, bytes);
            let source = Source::new(&directory.path(name), options.clone()).unwrap();
            rejected_count += u32::from(source.open_spikes(&LocalFileSystem).is_err());
        }
        assert!(
            (40..400).contains(&rejected_count),
            "{rejected_count} variants of {name} were rejected"
        );
    }
}
