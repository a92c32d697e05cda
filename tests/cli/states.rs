//! `corral states`, on recordings whose matrices are known exactly.

use crate::harness::{REMOTE_ONLY, TestDirectory};
use crate::oracle::{TestRecording, iter_pairs, read_npy};

const WINDOW_FRAMES: usize = 8;
/// One window for each letter of a sequence, 0.5 s long.
const WINDOW_FLAGS: &str = "--rate 16 --window 8 --step 8";
const CHANNEL_COUNT: usize = 4;

/// Returns the index of the Walsh function in each channel, and its sign. Different functions are
/// orthogonal, so r is 1, -1 or 0. The pattern `-` is constant, so its r is NaN.
fn get_pattern(letter: char) -> [(usize, f64); CHANNEL_COUNT] {
    match letter {
        'a' => [(1, 1.0), (1, 1.0), (2, 1.0), (2, 1.0)],
        'b' => [(1, 1.0), (2, 1.0), (1, -1.0), (2, 1.0)],
        'c' => [(1, 1.0), (2, 1.0), (2, -1.0), (1, -1.0)],
        _ => [(0, 1.0); CHANNEL_COUNT],
    }
}

fn compute_matrix(letter: char) -> Vec<f32> {
    let pattern = get_pattern(letter);
    let compute_r = |pair: [usize; 2]| match pair.map(|channel| pattern[channel]) {
        [(left, a), (right, b)] if left == right => (a * b) as f32,
        _ => 0.0,
    };
    iter_pairs(CHANNEL_COUNT).map(compute_r).collect()
}

fn create_recording(sequence: &str) -> TestRecording {
    let mut values = Vec::new();
    for letter in sequence.chars() {
        for frame in 0..WINDOW_FRAMES {
            values.extend(get_pattern(letter).map(|(function, sign)| {
                sign * [1.0, -1.0][(frame & function).count_ones() as usize % 2]
            }));
        }
    }
    TestRecording {
        channel_count: CHANNEL_COUNT,
        values,
    }
}

fn correlate_sequence(sequence: &str, flags: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("in.npy", create_recording(sequence).encode_int16_npy());
    directory.run_corral(&format!("correlate in.npy {flags} --out run"));
    directory
}

/// Formats a column with a space between its cells. An empty cell is `NaN`.
fn format_column(directory: &TestDirectory, file_name: &str, column: &str) -> String {
    let values = directory.read_column(file_name, column);
    Vec::from_iter(values.iter().map(f64::to_string)).join(" ")
}

#[test]
fn states_dwell_times_and_transitions_equal_those_of_the_sequence() {
    let directory = correlate_sequence("aaabba-aaccb", WINDOW_FLAGS);
    directory
        .run_corral("states run --states 3 --out out")
        .assert_output_contains("100.0% of the variance is explained by 3 states")
        .assert_output_contains("no state in 1 window");
    assert_eq!(
        read_npy::<f32>(&directory, "out/centroids.npy"),
        ['a', 'b', 'c'].map(compute_matrix)
    );
    assert_eq!(
        directory.read_lines("out/states.csv")[..3],
        [
            "recording,window,start_s,end_s,state,visit",
            "run,0,0.0,0.5,0,0",
            "run,1,0.5,1.0,0,0"
        ]
    );
    assert_eq!(
        format_column(&directory, "out/states.csv", "state"),
        "0 0 0 1 1 0 NaN 0 0 2 2 1"
    );
    assert_eq!(
        format_column(&directory, "out/states.csv", "visit"),
        "0 0 0 1 1 2 NaN 3 3 4 4 5"
    );
    assert_eq!(
        directory.read_lines("out/occupancy.csv"),
        [
            "recording,state,window_count,occupancy,visit_count,mean_dwell_windows,mean_dwell_s"
                .to_owned(),
            format!("run,0,6,{},3,2.0,1.0", 6.0 / 11.0),
            format!("run,1,3,{},2,1.5,0.75", 3.0 / 11.0),
            format!("run,2,2,{},1,2.0,1.0", 2.0 / 11.0),
        ]
    );
    assert_eq!(
        read_npy::<i64>(&directory, "out/transition_counts.npy"),
        [[3, 1, 1], [1, 1, 0], [0, 1, 1]]
    );
    assert_eq!(
        read_npy::<f64>(&directory, "out/transitions.npy"),
        [[0.6, 0.2, 0.2], [0.5, 0.5, 0.0], [0.0, 0.5, 0.5]]
    );
}

#[test]
fn no_visit_or_transition_crosses_a_gap() {
    let directory = TestDirectory::new();
    let recording = create_recording("aaaabb");
    directory.write("in.npy", recording.encode_int16_npy());
    directory.write("ranges.txt", "0 16\n24 32\n32 48\n");
    // The clock jumps after the second window.
    let mut table = "time_s,w,x,y,z\n".to_owned();
    for (frame, row) in recording.values.chunks(CHANNEL_COUNT).enumerate() {
        let seconds = frame as f64 / 16.0 + if frame < 16 { 0.0 } else { 100.0 };
        table += &format!("{seconds},{},{},{},{}\n", row[0], row[1], row[2], row[3]);
    }
    directory.write("paused.csv", table);
    for (arguments, expected_visits, expected_counts) in [
        (
            "paused.csv --window 8 --step 8",
            "0 0 1 1 2 2",
            [[2, 1], [0, 1]],
        ),
        (
            "in.npy --ranges ranges.txt --window 8 --step 8",
            "0 0 1 2 2",
            [[1, 1], [0, 1]],
        ),
        ("in.npy --ranges ranges.txt", "0 1 2", [[0, 1], [0, 0]]),
    ] {
        directory.run_corral(&format!("correlate {arguments} --force --out run"));
        directory.run_corral("states run --states 2 --force --out out");
        assert_eq!(
            format_column(&directory, "out/states.csv", "visit"),
            expected_visits,
            "{arguments}"
        );
        assert_eq!(
            read_npy::<i64>(&directory, "out/transition_counts.npy"),
            expected_counts,
            "{arguments}"
        );
    }
}

#[test]
fn epochs_without_start_times_are_separate_visits() {
    let directory = correlate_sequence("aaaa", WINDOW_FLAGS);
    let mut manifest = directory.read_json("run/run.json");
    manifest["facts"]["segment_boundaries"] = serde_json::json!([8, 24]);
    directory.write("run/run.json", manifest.to_string());
    directory.run_corral("states run --states 1 --out out");
    assert_eq!(
        format_column(&directory, "out/states.csv", "visit"),
        "0 1 1 2"
    );
}

/// Creates the study `run`, whose recordings `x` and `y` each lack a channel.
fn create_study() -> TestDirectory {
    let directory = TestDirectory::new();
    for (name, sequence) in [("x", "aabbb"), ("y", "bbbba"), ("z", "aaaaaab")] {
        directory.write(
            &format!("{name}.npy"),
            create_recording(sequence).encode_int16_npy(),
        );
    }
    directory.write(
        "study.csv",
        "path,drop_labels,group,state\nx.npy,1,KO,awake\ny.npy,3,KO,awake\nz.npy,,WT,asleep\n",
    );
    directory.run_corral(&format!(
        "correlate --manifest study.csv {WINDOW_FLAGS} --out run"
    ));
    directory
}

#[test]
fn study_with_excluded_channels_has_common_states_and_keeps_its_factors() {
    let directory = create_study();
    directory
        .run_corral("states run --states 2 --out out")
        .assert_output_contains(
            "some recordings lack 2 channels, and are compared by their other channels: 1, 3",
        );
    assert_eq!(
        read_npy::<f32>(&directory, "out/centroids.npy"),
        ['a', 'b'].map(compute_matrix)
    );
    assert_eq!(
        format_column(&directory, "out/channels.csv", "recording_count"),
        "3 2 3 2"
    );
    assert_eq!(
        directory.read_lines("out/occupancy.csv")[..5],
        [
            "recording,group,factor_state,state,window_count,occupancy,visit_count,mean_dwell_windows,mean_dwell_s",
            "x,KO,awake,0,2,0.4,1,2.0,1.0",
            "x,KO,awake,1,3,0.6,1,3.0,1.5",
            "y,KO,awake,0,1,0.2,1,1.0,0.5",
            "y,KO,awake,1,4,0.8,1,4.0,2.0",
        ]
    );
    assert_eq!(
        read_npy::<i64>(&directory, "out/transition_counts.npy"),
        [[1, 1], [0, 2], [0, 0], [1, 3], [5, 1], [0, 0]]
    );

    let manifest = directory.read_text("study.csv").replace("WT", "HET");
    directory.write("study.csv", manifest);
    directory.run_corral(&format!(
        "correlate --manifest study.csv {WINDOW_FLAGS} --out run"
    ));
    directory.assert_fails("states run --states 2 --out out", 2, "its factor_values is");
}

#[test]
fn channels_are_matched_by_label_in_any_order() {
    let directory = TestDirectory::new();
    let write_table = |name: &str, sequence: &str, labels: &str, columns: &[usize]| {
        let mut table = format!("{labels}\n");
        for row in create_recording(sequence).values.chunks(CHANNEL_COUNT) {
            let cells = Vec::from_iter(columns.iter().map(|&column| row[column].to_string()));
            table += &(cells.join(",") + "\n");
        }
        directory.write(&format!("data/{name}.csv"), table);
    };
    write_table("first", "aab", "Fz,Pz,Oz", &[0, 2, 3]);
    write_table("second", "aab", "Fz,Cz,Oz", &[0, 1, 3]);
    write_table("third", "ab", "Pz,Cz,Fz", &[2, 1, 0]);
    let correlate = format!("correlate data {WINDOW_FLAGS} --out run");
    directory.run_corral(&correlate);
    directory.run_corral("states run --states 2 --out out");
    assert_eq!(
        read_npy::<f32>(&directory, "out/centroids.npy"),
        ['a', 'b'].map(compute_matrix)
    );

    write_table("fourth", "ab", "Fz,T7,T8", &[0, 1, 2]);
    directory.run_corral(&correlate);
    directory.assert_fails(
        "states run --states 2 --out other",
        2,
        "only 1 of the 3 channels of fourth",
    );
}

#[test]
fn antisymmetric_value_is_negated_if_a_recording_has_its_channels_in_another_order() {
    let directory = TestDirectory::new();
    let values = TestRecording::random(2, 800).values;
    let mut tables = ["Fz,Oz\n".to_owned(), "Oz,Fz\n".to_owned()];
    for [[delayed, _], [current, noise]] in values.as_chunks().0.array_windows() {
        tables[0] += &format!("{current},{}\n", delayed + noise / 4.0);
        tables[1] += &format!("{},{current}\n", delayed + noise / 4.0);
    }
    directory.write("data/a.csv", &tables[0]);
    directory.write("data/b.csv", &tables[1]);
    directory.run_corral(
        "correlate data --rate 100 --measure imaginary-coherence --frequencies 20-30 --out run",
    );
    directory.run_corral("states run --states 1 --out out");
    let expected = read_npy::<f32>(&directory, "run/a/correlations.npy")[0][0];
    let actual = read_npy::<f32>(&directory, "out/centroids.npy")[0][0];
    assert!(
        expected.abs() > 0.5 && (actual - expected).abs() < 1e-6,
        "{actual}, expected {expected}"
    );
}

#[test]
fn several_counts_give_variants_and_closed_form_scores() {
    let directory = correlate_sequence("aaaaaabbbc", WINDOW_FLAGS);
    directory.run_corral("states run --states 1-2,4 --out out");
    directory.run_corral("states run --states 2 --out single");
    directory.assert_same_results("out/states-2", "single");
    // Any two patterns are a squared distance of 4 apart, and the two small ones are merged.
    let total_inertia = 4.0 * (6.0 * 3.0 + 6.0 + 3.0) / 10.0;
    let inertia = 4.0 * 3.0 / 4.0;
    let scatter = (3.0 * 0.5 + 1.5) / 4.0;
    for (column, expected) in [
        ("state_count", 2.0),
        ("inertia", inertia),
        ("explained_variance", 1.0 - inertia / total_inertia),
        (
            "calinski_harabasz",
            8.0 * (total_inertia - inertia) / inertia,
        ),
        ("davies_bouldin", scatter / 3.25_f64.sqrt()),
    ] {
        let actual = directory.read_column("out/comparison.csv", column)[1];
        assert!(
            (actual - expected).abs() < 1e-5,
            "{column} is {actual}, expected {expected}"
        );
    }
    assert_eq!(directory.read_lines("out/comparison.csv").len(), 4);
    assert!(read_npy::<f32>(&directory, "out/states-4/centroids.npy")[3][0].is_nan());
}

#[test]
fn each_variant_of_a_plate_is_clustered_across_its_wells() {
    let directory = TestDirectory::new();
    let mut table = "electrode,time_s\n".to_owned();
    for second in 0..40 {
        for well in ["A1", "B2"] {
            // Electrode 11 fires with 12 for 20 s, and then with 13.
            let [early, late] = if second < 20 { [12, 13] } else { [13, 12] };
            table += &format!(
                "{well}_11,{second}.1\n{well}_{early},{second}.1\n{well}_{late},{second}.6\n"
            );
        }
    }
    directory.write("plate.csv", table);
    directory.run_corral("correlate plate.csv --measure sttc --dt 10ms,20ms --duration 40s --window 10s --step 10s --out run");
    directory.run_corral("states run --states 1-2 --restarts 5 --out out");
    for variant in ["dt-10ms", "dt-20ms"] {
        assert_eq!(
            directory
                .read_lines(&format!("out/{variant}/comparison.csv"))
                .len(),
            3
        );
        let states = format!("out/{variant}/states-2");
        assert_eq!(
            format_column(&directory, &format!("{states}/channels.csv"), "label"),
            "11 12 13"
        );
        assert_eq!(
            format_column(&directory, &format!("{states}/states.csv"), "visit"),
            "0 0 1 1 0 0 1 1"
        );
        assert_eq!(
            format_column(
                &directory,
                &format!("{states}/occupancy.csv"),
                "mean_dwell_s"
            ),
            "20 20 20 20"
        );
    }
    directory.run_corral("resume out");
    directory
        .run_corral("resume out/dt-20ms/states-2")
        .assert_output_contains("already done");
}

#[test]
fn killed_run_resumes_on_streaming_agents_to_the_same_bytes() {
    let directory = TestDirectory::new();
    directory.write(
        "data/a.npy",
        TestRecording::random(12, 3000).encode_int16_npy(),
    );
    directory.write(
        "data/b.npy",
        TestRecording::random(12, 2000).encode_int16_npy(),
    );
    directory.run_corral("correlate data --window 40 --out run");
    let command = "states run --states 3-4 --restarts 12 --seed 3";
    directory.run_corral(&format!("{command} --out local"));
    let run = directory.spawn_corral(&format!("{command} --out out {REMOTE_ONLY}"));
    directory.wait_for_access_file();
    drop(run);
    let run = directory.spawn_corral("resume out");
    let _agent = directory.spawn_agent_with_env("CORRAL_ISA=portable", "--no-direct-read");
    run.expect_exit(0);
    directory.assert_same_bytes("out/comparison.csv", "local/comparison.csv");
    directory.assert_same_results("out/states-4", "local/states-4");
}

#[test]
fn export_has_the_centroids_of_every_variant() {
    let directory = correlate_sequence("aab", WINDOW_FLAGS);
    directory.run_corral("states run --states 1-2 --out out");
    directory.run_corral("export out --to csv");
    let lines = directory.read_lines("out/export.csv");
    assert_eq!(
        lines[0],
        "state_count,state,i,label_i,x_i,y_i,j,label_j,x_j,y_j,r"
    );
    let expected = ['a', 'b']
        .map(compute_matrix)
        .concat()
        .into_iter()
        .map(f64::from);
    assert_eq!(
        directory.read_column("out/export.csv", "r")[6..],
        Vec::from_iter(expected)
    );
    directory.run_corral("export out --to mat");
    assert_eq!(
        directory.read_lines("out/export-mat/index.csv"),
        ["file,state_count", "states-1.mat,1", "states-2.mat,2"]
    );
    directory.assert_fails("export out --to gexf", 2, "give --to hdf5, mat or csv");
    directory.assert_fails(
        "export out --to hdf5 --windows 0",
        2,
        "--windows does not apply",
    );
}

#[test]
#[ignore = "needs Python with scikit-learn, h5py and SciPy"]
fn states_and_exports_agree_with_scikit_learn_and_numpy() {
    TestDirectory::new().run_oracle("states.py");
}

#[test]
fn invalid_requests_are_usage_errors() {
    let directory = correlate_sequence("ab-", WINDOW_FLAGS);
    directory.run_corral("networks run --threshold 0.5 --out networks");
    for (arguments, message) in [
        ("run", "--states <K> is required"),
        ("run --states 0", "write a number from 1 to 255"),
        ("run --states 5-2", "an ascending range"),
        ("run --states 2 --restarts 0", "--restarts"),
        (
            "run --states 2-3",
            "--states 3 needs as many windows with values",
        ),
        ("networks --states 2", "holds no correlations.npy"),
    ] {
        directory.assert_fails(&format!("states {arguments} --out out"), 2, message);
    }
    directory
        .spawn_corral("states run --states 2 --force --out run")
        .expect_exit(2);
    assert!(directory.contains("run/correlations.npy"));
}
