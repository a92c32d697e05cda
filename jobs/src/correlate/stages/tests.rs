//! Tests of what each sequence of stages plans and computes.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytemuck::{cast_slice, pod_collect_to_vec};
use corral_common::iterate_pairs;
use corral_coordinator::{ExecutionOptions, InMemoryFiles, Job as _, LocalityConstraint, RunState};
use corral_results::npy;
use corral_system::files::PositionalIo;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::correlate::job::CorrelateJob;
use crate::correlate::layout::JobLayout;
use crate::correlate::partition_plan::PartitionPlan;
use crate::correlate::settings::CorrelateSettings;
use crate::execution::execute_in_memory;
use crate::pipeline::{Job, Pipeline};
use crate::placement::Planner;

fn open_job(settings: CorrelateSettings) -> CorrelateJob {
    let planner = Planner::default();
    let opened = settings.open_recording(&planner).unwrap();
    CorrelateJob::from_recording(settings, opened, &planner).unwrap()
}

/// A recording of 16-bit samples at 1 kHz, in a temporary directory.
struct TestRecording {
    directory: TempDir,
    channel_count: usize,
    samples: Vec<i16>,
}

impl TestRecording {
    /// Creates noise in which consecutive channels are correlated.
    fn new(channel_count: usize, frame_count: usize) -> Self {
        let noise =
            |index: usize| (xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes()) % 201) as i16 - 100;
        let samples = (0..channel_count * frame_count)
            .map(|index| noise(index) + noise(index + 1))
            .collect();
        Self {
            directory: TempDir::new().unwrap(),
            channel_count,
            samples,
        }
    }

    /// Writes the file, and returns the default settings with those of `overrides`.
    fn create_settings(&self, overrides: Value) -> CorrelateSettings {
        let path = self.directory.path().join("recording.npy");
        let shape = [self.samples.len() / self.channel_count, self.channel_count];
        let header = npy::encode_header("<i2", &shape.map(|length| length as u64));
        std::fs::write(&path, [&header, cast_slice(&self.samples)].concat()).unwrap();
        let mut settings = json!({
            "path": path, "rate": 1000.0, "time_axis": 0, "pick_labels": [], "drop_labels": [], "matrices": true,
            "conditioning": {"order": 3, "notches": []},
            "measure": {"kind": "pearson", "shrinkage": 0.0, "fisher_z": false, "sign": "positive", "surrogates": 0, "seed": 0},
        });
        merge_json(&mut settings, overrides);
        serde_json::from_value(settings).unwrap()
    }

    fn create_job(&self, overrides: Value) -> CorrelateJob {
        open_job(self.create_settings(overrides))
    }

    /// Creates a job with a separate preprocessing stage, whose store is `site` if there is one.
    fn create_pushdown_job(&self, overrides: Value, site: Option<&str>) -> CorrelateJob {
        let planner = Planner::default();
        let mut settings = self.create_settings(overrides);
        let (recording, input) = settings.open_recording(&planner).unwrap();
        let selection = settings.select_time(&recording).unwrap();
        let windows = settings.resolve_windows(&recording, &selection).unwrap();
        let mut spec = settings.build_spec(&recording, &windows).unwrap();
        spec.is_pushed_down = true;
        let plan = PartitionPlan::new(windows, &recording, &spec, false);
        let layout = JobLayout::new(spec, plan, &recording, site.map(str::to_owned)).unwrap();
        CorrelateJob::from_layout(settings, recording, input, layout, &planner)
    }

    /// Computes Pearson's r of every pair over `frames`, by the textbook formula.
    fn compute_correlations(&self, frames: Range<usize>) -> Vec<f64> {
        let center_channel = |channel| {
            let read_sample = |frame| f64::from(self.samples[frame * self.channel_count + channel]);
            let mean = frames.clone().map(read_sample).sum::<f64>() / frames.len() as f64;
            frames
                .clone()
                .map(|frame| read_sample(frame) - mean)
                .collect()
        };
        let channels: Vec<Vec<f64>> = (0..self.channel_count).map(center_channel).collect();
        let dot = |i: usize, j: usize| {
            channels[i]
                .iter()
                .zip(&channels[j])
                .map(|(x, y)| x * y)
                .sum::<f64>()
        };
        iterate_pairs(self.channel_count)
            .map(|[i, j]| dot(i, j) / (dot(i, i) * dot(j, j)).sqrt())
            .collect()
    }
}

fn merge_json(target: &mut Value, overrides: Value) {
    let Value::Object(fields) = overrides else {
        *target = overrides;
        return;
    };
    for (key, value) in fields {
        merge_json(&mut target[key], value);
    }
}

fn create_network_options(criterion: Value) -> Value {
    json!({
        "rule": {"cut": criterion, "sign": "positive"},
        "metrics": [], "weighted": false, "random_graphs": 0, "seed": 0,
    })
}

/// Returns the name and the number of partitions of each stage.
fn list_stages(job: &CorrelateJob) -> Vec<(&'static str, usize)> {
    let entries = job.stages().entries().iter();
    entries
        .map(|entry| (entry.name, entry.handle.partition_ids().count()))
        .collect()
}

/// The result files of a run.
struct TestResults(InMemoryFiles);

impl TestResults {
    fn run_job(job: CorrelateJob) -> Self {
        let options = ExecutionOptions {
            local_thread_count: Some(2),
            ..ExecutionOptions::default()
        };
        let job = Arc::new(Pipeline::from(job));
        let (manifest, files) =
            execute_in_memory(job, options, &AtomicBool::new(false), |_| {}).unwrap();
        assert_eq!(
            manifest.status.state,
            RunState::Done,
            "{:?}",
            manifest.status
        );
        Self(files)
    }

    fn read_bytes(&self, name: &str) -> Vec<u8> {
        let file = &self.0[name];
        let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
        file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    fn read_array(&self, name: &str) -> Vec<f32> {
        let bytes = self.read_bytes(name);
        let header_end = bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1;
        pod_collect_to_vec(&bytes[header_end..])
    }

    #[track_caller]
    fn assert_same_files(&self, other: &Self) {
        assert_eq!(
            Vec::from_iter(self.0.keys()),
            Vec::from_iter(other.0.keys())
        );
        for name in self.0.keys() {
            assert!(
                self.read_bytes(name) == other.read_bytes(name),
                "{name} differs"
            );
        }
    }
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f64]) {
    assert_eq!(actual.len(), expected.len());
    for (index, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (f64::from(actual) - expected).abs() < 1e-6,
            "value {index} is {actual}, expected {expected}"
        );
    }
}

#[test]
fn windows_stage_matches_the_textbook_formula_and_mean_stage_averages_it() {
    let recording = TestRecording::new(3, 1000);
    let network = create_network_options(json!({"threshold": 0.3}));
    let job = recording.create_job(json!({"window": 600, "step": 200, "network": network}));
    assert_eq!(
        list_stages(&job),
        [("windows", 3), ("line-noise", 1), ("mean", 1)]
    );

    let results = TestResults::run_job(job);
    let windows =
        [0..600, 200..800, 400..1000].map(|frames| recording.compute_correlations(frames));
    assert_close(&results.read_array("correlations.npy"), &windows.concat());
    let means = [0, 1, 2].map(|pair| windows.iter().map(|window| window[pair]).sum::<f64>() / 3.0);
    assert_close(&results.read_array(corral_results::MEAN_FILE), &means);
}

#[test]
fn overlapping_windows_declare_the_rows_that_they_share() {
    let job = TestRecording::new(3, 1000).create_job(json!({"window": 600, "step": 200}));
    let pipeline = Pipeline::from(job);
    assert_eq!(pipeline.plan_partition(0).partition.overlap_rows, 0);
    let partition = pipeline.plan_partition(1).partition;
    assert_eq!(partition.input_ranges[0].rows(), 200..800);
    assert_eq!(partition.overlap_rows, 400);
}

#[test]
fn long_windows_are_merged_from_span_sums() {
    let recording = TestRecording::new(16, 60_000);
    let job = recording.create_job(json!({"window": 40_000, "step": 20_000}));
    assert_eq!(
        list_stages(&job),
        [("span-sums", 6), ("span-merge", 2), ("line-noise", 1)]
    );

    let expected = [0..40_000, 20_000..60_000].map(|frames| recording.compute_correlations(frames));
    assert_close(
        &TestResults::run_job(job).read_array("correlations.npy"),
        &expected.concat(),
    );
}

#[test]
fn tiled_stages_give_the_same_files_as_an_untiled_matrix() {
    let mut recording = TestRecording::new(100, 150);
    for frame in recording.samples.as_chunks_mut::<100>().0 {
        frame[60] = 7;
    }
    let mut settings = json!({"window": 100, "step": 50, "network": create_network_options(json!({"density": 0.05}))});
    let untiled = TestResults::run_job(recording.create_job(settings.clone()));
    settings["tile"] = json!(48);
    let job = recording.create_job(settings);
    assert_eq!(
        list_stages(&job),
        [
            ("histogram", 12),
            ("density-threshold", 2),
            ("tiles", 12),
            ("tile-merge", 2),
            ("mean", 1)
        ]
    );
    TestResults::run_job(job).assert_same_files(&untiled);
}

#[test]
fn tiled_stages_depend_only_on_partitions_of_their_own_window() {
    let network = create_network_options(json!({"density": 0.05}));
    let settings = json!({"window": 100, "step": 50, "tile": 48, "network": network});
    let pipeline = Pipeline::from(TestRecording::new(60, 150).create_job(settings));
    // There are 3 tiles and 2 windows: histograms 0..6, thresholds 6..8, tiles 8..14, merges 14..16.
    assert_eq!(pipeline.plan_partition(7).dependencies, [1, 3, 5]);
    assert_eq!(pipeline.plan_partition(11).dependencies, [7]);
    assert_eq!(pipeline.plan_partition(14).dependencies, [8, 10, 12]);
}

/// Plans a job of one window over a sparse file of zeros.
fn plan_large_job(channel_count: u64, frame_count: u64, mut overrides: Value) -> CorrelateJob {
    let recording = TestRecording::new(1, 0);
    overrides["rate"] = json!(25_000.0);
    let settings = recording.create_settings(overrides);
    let header = npy::encode_header("<i2", &[frame_count, channel_count]);
    std::fs::write(&settings.source.path, &header).unwrap();
    let file = File::options().write(true).open(&settings.source.path);
    let size_bytes = header.len() as u64 + 2 * frame_count * channel_count;
    file.unwrap().set_len(size_bytes).unwrap();
    open_job(settings)
}

#[test]
fn default_tiles_keep_a_thread_within_one_gigabyte_at_10_000_channels() {
    let network = create_network_options(json!({"threshold": 0.5}));
    for frame_count in [300, 100_000] {
        for mut settings in [
            json!({"measure": {"kind": "spearman", "surrogates": 200}}),
            json!({"measure": {"kind": "envelope"}}),
            json!({"measure": {"taper": "hann"}}),
            json!({"measure": {"max_lag": 50}}),
            json!({"measure": {"kind": "sttc", "spike_threshold": 5.0}}),
            json!({"conditioning": {"notches": [50.0], "reference": "median"}}),
        ] {
            settings["network"] = network.clone();
            let plan = plan_large_job(10_000, frame_count, settings.clone())
                .build_plan()
                .unwrap();
            let memory_bytes = plan.resources.memory_bytes;
            assert!(
                memory_bytes <= 1_000_000_000,
                "{memory_bytes} bytes for {frame_count} frames: {settings}"
            );
            assert!(!plan.accepts_unhashed_journal, "{settings}");
        }
    }
}

#[test]
fn narrow_matrix_is_tiled_only_if_its_window_needs_too_much_memory() {
    for (channel_count, frame_count, measure, is_tiled) in [
        (1000, 20_000, json!({"surrogates": 1}), false),
        (1000, 500_000, json!({"surrogates": 1}), true),
        (1000, 500_000, json!({"kind": "pearson"}), false),
        (1000, 500_000, json!({"kind": "spearman"}), false),
        // A tile would still hold most of the channels.
        (100, 5_000_000, json!({"surrogates": 1}), false),
    ] {
        let job = plan_large_job(channel_count, frame_count, json!({"measure": measure}));
        assert_eq!(
            job.layout.spec.tiling.is_some(),
            is_tiled,
            "{measure} of {channel_count} x {frame_count}"
        );
        assert_eq!(
            job.build_plan().unwrap().accepts_unhashed_journal,
            !is_tiled
        );
    }
}

#[test]
fn long_windows_of_ranks_envelopes_and_lags_stay_within_one_gigabyte() {
    for measure in [
        json!({"kind": "spearman"}),
        json!({"kind": "envelope"}),
        json!({"max_lag": 50}),
    ] {
        let job = plan_large_job(10_000, 20_000_000, json!({"measure": measure}));
        let memory_bytes = job.build_plan().unwrap().resources.memory_bytes;
        assert!(memory_bytes <= 1_000_000_000, "{measure}: {memory_bytes}");
    }
}

#[test]
fn journal_of_envelopes_of_separate_windows_is_not_continued() {
    let job = plan_large_job(3, 1000, json!({"measure": {"kind": "envelope"}}));
    assert!(!job.build_plan().unwrap().accepts_unhashed_journal);
}

#[test]
fn surrogate_batches_add_up_to_p_values() {
    let recording = TestRecording::new(3, 150);
    let job = recording.create_job(json!({"measure": {"surrogates": 59}}));
    assert_eq!(list_stages(&job), [("surrogates", 2), ("windows", 1)]);
    assert!(!job.build_plan().unwrap().accepts_unhashed_journal);

    // Consecutive channels are correlated, so only a surrogate that shifts both equally reaches them.
    let p_values = TestResults::run_job(job).read_array("p_values.npy");
    assert!(
        p_values[0] <= 3.0 / 60.0 && p_values[2] <= 3.0 / 60.0,
        "{p_values:?}"
    );
    for p_value in p_values {
        let count = p_value * 60.0;
        assert!(
            count >= 1.0 && (count - count.round()).abs() < 1e-4,
            "{p_value} is not a multiple of 1/60"
        );
    }
}

#[test]
fn detection_stage_finds_troughs_below_the_measured_noise() {
    let mut recording = TestRecording::new(2, 1500);
    for (frame, channel) in [(100, 0), (101, 1), (900, 0), (1200, 1)] {
        recording.samples[2 * frame + channel] = -5000;
    }
    let job = recording.create_job(json!({"measure": {"kind": "sttc", "spike_threshold": 8.0}}));
    assert_eq!(
        list_stages(&job),
        [
            ("noise", 3),
            ("detection", 1),
            ("windows", 1),
            ("line-noise", 1),
            ("activity", 1)
        ]
    );

    let spikes = String::from_utf8(TestResults::run_job(job).read_bytes("spikes.csv")).unwrap();
    let frames: Vec<&str> = spikes
        .lines()
        .skip(1)
        .map(|row| row.split(',').nth(2).unwrap())
        .collect();
    assert_eq!(frames, ["100", "101", "900", "1200"]);
}

#[test]
fn pushdown_stage_changes_no_result() {
    let recording = TestRecording::new(3, 5000);
    for kind in ["pearson", "spearman"] {
        let settings = json!({
            "window": 1000, "step": 300, "measure": {"kind": kind},
            "conditioning": {"highpass": 20.0, "decimate": 3},
        });
        let job = recording.create_pushdown_job(settings.clone(), None);
        assert_eq!(
            list_stages(&job),
            [("pushdown", 14), ("windows", 14), ("line-noise", 1)]
        );
        let results = TestResults::run_job(job);
        results.assert_same_files(&TestResults::run_job(recording.create_job(settings)));
    }
}

#[test]
fn pushdown_runs_at_the_store_and_windows_run_elsewhere() {
    let settings = json!({"window": 500, "step": 500, "conditioning": {"decimate": 4}});
    let job = TestRecording::new(3, 1000).create_pushdown_job(settings, Some("lab"));
    assert_eq!(
        job.build_plan().unwrap().locality_constraints,
        [
            (0..2, LocalityConstraint::AtSite("lab".to_owned())),
            (2..4, LocalityConstraint::NotAtSite("lab".to_owned())),
            (4..5, LocalityConstraint::AtCoordinator),
        ]
    );
}

#[test]
fn waveforms_of_a_long_recording_do_not_cause_tiling() {
    let spikes = json!({"peak_sign": "negative", "min_rate_hz": 0.0, "keeps_waveforms": true});
    let recording = TestRecording::new(1024, 1);
    let settings = recording.create_settings(json!({
        "rate": 20_000.0, "window": 200_000, "step": 200_000,
        "measure": {"kind": "sttc", "spike_threshold": 5.0, "spikes": spikes},
    }));
    // Ten hours, in a sparse file.
    let frame_count = 20_000 * 36_000;
    let header = npy::encode_header("|i1", &[frame_count, 1024]);
    let file = File::create(recording.directory.path().join("recording.npy")).unwrap();
    file.write_all_at(&header, 0).unwrap();
    file.set_len(header.len() as u64 + frame_count * 1024)
        .unwrap();
    assert!(open_job(settings).layout.spec.tiling.is_none());
}
