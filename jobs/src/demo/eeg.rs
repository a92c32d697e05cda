//! Generates the EDF+ file of `corral demo --eeg`: 19 electrodes, and cues of two conditions.
//!
//! An independent source lies under each electrode, and volume conduction mixes it into the others
//! without delay. For one second after a `task` cue, the alpha rhythm under P3 follows that under F3.
//! Its power does not change.

use std::f64::consts::TAU;
use std::ops::Range;
use std::path::Path;

use corral_dataset::find_scalp_position;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::random::sample_normal;
use super::raw_file::has_prefix;

/// The name of the recording.
pub const RECORDING_FILE: &str = "eeg.edf";

const ELECTRODES: [&str; 19] = [
    "Fp1", "Fp2", "F7", "F3", "Fz", "F4", "F8", "T7", "C3", "Cz", "C4", "T8", "P7", "P3", "Pz",
    "P4", "P8", "O1", "O2",
];
const LEADING_ELECTRODE: &str = "F3";
const FOLLOWING_ELECTRODE: &str = "P3";
const SAMPLE_RATE: usize = 200;
const CONDITIONS: [&str; 2] = ["control", "task"];
const TRIAL_COUNT: usize = 60;
const TRIAL_SECONDS: usize = 3;
/// The time of the cue within a trial. The coupling lasts for that second.
const CUE_SECOND: usize = 1;
/// 25 ms, a quarter of the rhythm's cycle.
const LAG_FRAMES: usize = 5;
/// A blink fills the second after this trial's cue.
const BLINK_TRIAL: usize = 17;
const BLINK_LABEL: &str = "BAD_blink";
const BLINK_ELECTRODES: [&str; 2] = ["Fp1", "Fp2"];

const ALPHA_HZ: f64 = 10.0;
/// The radius of the poles of the resonator that generates the rhythm. It gives a bandwidth of 3 Hz.
const ALPHA_POLE_RADIUS: f64 = 0.95;
/// The coefficient of the first-order autoregressive process that generates the background.
const BACKGROUND_AUTOCORRELATION: f64 = 0.9;
/// The standard deviation of a source's Gaussian spread over the scalp. Neighbours are 0.4 apart.
const SPREAD_RADIUS: f64 = 0.28;

// The standard deviations of each process's innovations, and the blink's peak, in microvolts.
const BACKGROUND_AMPLITUDE: f64 = 4.0;
const ALPHA_AMPLITUDE: f64 = 0.5;
const COUPLED_ALPHA_AMPLITUDE: f64 = 0.9;
const BLINK_AMPLITUDE: f64 = 200.0;
const STEPS_PER_MICROVOLT: f64 = 10.0;

/// The version and the patient, which identify the demo's file.
const HEADER_PREFIX: &str = "0       X X X simulated_by_corral_demo";
/// The size of each record's annotations.
const ANNOTATION_BYTES: usize = 64;

/// Returns the contents of the file. Each record is one second.
pub fn generate_recording() -> Vec<u8> {
    let mut rng = SmallRng::seed_from_u64(1929);
    let mut conditions = CONDITIONS.repeat(TRIAL_COUNT / CONDITIONS.len());
    conditions.shuffle(&mut rng);
    let signals = mix_sources(&generate_sources(&conditions, &mut rng));

    let record_count = TRIAL_COUNT * TRIAL_SECONDS;
    let mut bytes = format_header(record_count).into_bytes();
    for second in 0..record_count {
        for signal in &signals {
            for value in &signal[second * SAMPLE_RATE..][..SAMPLE_RATE] {
                bytes.extend(((value * STEPS_PER_MICROVOLT).round() as i16).to_le_bytes());
            }
        }
        let trial = second / TRIAL_SECONDS;
        let mut annotations = format!("+{second}\x14\x14\0");
        if second % TRIAL_SECONDS == CUE_SECOND {
            annotations += &format!("+{second}\x14{}\x14\0", conditions[trial]);
            if trial == BLINK_TRIAL {
                annotations += &format!("+{second}\x151\x14{BLINK_LABEL}\x14\0");
            }
        }
        bytes.extend(format!("{annotations:\0<ANNOTATION_BYTES$}").bytes());
    }
    bytes
}

/// Returns whether the demo wrote `path`.
pub fn is_demo_eeg(path: &Path) -> bool {
    has_prefix(path, HEADER_PREFIX.as_bytes())
}

/// Returns the frames of the second after the cue of `trial`.
fn locate_response(trial: usize) -> Range<usize> {
    let start = (trial * TRIAL_SECONDS + CUE_SECOND) * SAMPLE_RATE;
    start..start + SAMPLE_RATE
}

/// Returns the source under each of [`ELECTRODES`], for trials of these `conditions`.
fn generate_sources(conditions: &[&str], rng: &mut SmallRng) -> Vec<Vec<f64>> {
    let angle = TAU * ALPHA_HZ / SAMPLE_RATE as f64;
    let resonator = [
        2.0 * ALPHA_POLE_RADIUS * libm::cos(angle),
        -ALPHA_POLE_RADIUS * ALPHA_POLE_RADIUS,
    ];
    let leading_rhythm = generate_process(resonator, COUPLED_ALPHA_AMPLITUDE, rng);
    let generate_source = |electrode: &str| {
        let mut source = match electrode {
            LEADING_ELECTRODE => leading_rhythm.clone(),
            FOLLOWING_ELECTRODE => {
                let mut rhythm = generate_process(resonator, COUPLED_ALPHA_AMPLITUDE, rng);
                let task_trials =
                    (0..TRIAL_COUNT).filter(|&trial| conditions[trial] == CONDITIONS[1]);
                for frame in task_trials.flat_map(locate_response) {
                    rhythm[frame] = leading_rhythm[frame - LAG_FRAMES];
                }
                rhythm
            }
            _ => generate_process(resonator, ALPHA_AMPLITUDE, rng),
        };
        let background =
            generate_process([BACKGROUND_AUTOCORRELATION, 0.0], BACKGROUND_AMPLITUDE, rng);
        for (value, background_value) in source.iter_mut().zip(background) {
            *value += background_value;
        }
        if BLINK_ELECTRODES.contains(&electrode) {
            for (index, value) in source[locate_response(BLINK_TRIAL)].iter_mut().enumerate() {
                let phase = TAU * index as f64 / SAMPLE_RATE as f64;
                *value += BLINK_AMPLITUDE * (1.0 - libm::cos(phase)) / 2.0;
            }
        }
        source
    };
    ELECTRODES.map(generate_source).into()
}

/// Returns a second-order autoregressive process as long as the recording.
fn generate_process(coefficients: [f64; 2], amplitude: f64, rng: &mut SmallRng) -> Vec<f64> {
    let mut history = [0.0; 2];
    let values = (0..TRIAL_COUNT * TRIAL_SECONDS * SAMPLE_RATE).map(|_| {
        let innovation = amplitude * f64::from(sample_normal(rng.random()));
        let value = coefficients[0] * history[0] + coefficients[1] * history[1] + innovation;
        history = [value, history[0]];
        value
    });
    values.collect()
}

/// Returns the signal at each of [`ELECTRODES`].
fn mix_sources(sources: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let positions =
        ELECTRODES.map(|name| find_scalp_position(name).expect("the name is of the 10-20 system"));
    let mix_at = |[x, y]: [f64; 2]| {
        let mut signal = vec![0.0; sources[0].len()];
        for (source, [source_x, source_y]) in sources.iter().zip(positions) {
            let distance = libm::hypot(x - source_x, y - source_y) / SPREAD_RADIUS;
            let gain = libm::exp(-0.5 * distance * distance);
            for (value, source_value) in signal.iter_mut().zip(source) {
                *value += gain * source_value;
            }
        }
        signal
    };
    positions.map(mix_at).into()
}

fn format_header(record_count: usize) -> String {
    let signal_count = ELECTRODES.len() + 1;
    let mut header = format!(
        "{HEADER_PREFIX:88}{:80}01.01.0000.00.00{:<8}{:44}{record_count:<8}{:<8}{signal_count:<4}",
        "Startdate 01-JAN-2000 X X X",
        256 * (signal_count + 1),
        "EDF+C",
        1,
    );
    header.extend(ELECTRODES.map(|label| format!("{label:16}")));
    header += "EDF Annotations ";
    let [physical_min, physical_max] =
        [i16::MIN, i16::MAX].map(|limit| (f64::from(limit) / STEPS_PER_MICROVOLT).to_string());
    let [digital_min, digital_max] = [i16::MIN, i16::MAX].map(|limit| limit.to_string());
    // Each field's width, its value for the electrodes, and its value for the annotations.
    let fields: [(usize, &str, &str); 9] = [
        (80, "", ""),
        (8, "uV", ""),
        (8, &physical_min, "-1"),
        (8, &physical_max, "1"),
        (8, &digital_min, &digital_min),
        (8, &digital_max, &digital_max),
        (80, "", ""),
        (
            8,
            &SAMPLE_RATE.to_string(),
            &(ANNOTATION_BYTES / 2).to_string(),
        ),
        (32, "", ""),
    ];
    for (width, electrode_value, annotation_value) in fields {
        header += &format!("{electrode_value:width$}").repeat(ELECTRODES.len());
        header += &format!("{annotation_value:width$}");
    }
    header
}
