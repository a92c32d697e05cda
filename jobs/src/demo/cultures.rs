//! Generates the study of `corral demo --study`: cultures of two genotypes and two ages.
//!
//! Every electrode fires at random, and in network bursts that are twice as frequent at the greater
//! age. Some electrodes form an assembly, whose spikes are synchronous. It is twice as large in the
//! knockout, and it does not change any electrode's firing rate.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::random::sample_normal;
use super::raw_file::write_raw_file;

const SAMPLE_RATE: usize = 10_000;
const DURATION_SECONDS: f32 = 30.0;
const FRAME_COUNT: usize = DURATION_SECONDS as usize * SAMPLE_RATE;
/// The electrodes are a square of this side.
const GRID_SIDE: usize = 4;
const ELECTRODE_COUNT: usize = GRID_SIDE * GRID_SIDE;

/// Each genotype, and the size of the assembly in each of its cultures of one age.
const GENOTYPES: [(&str, [usize; 3]); 2] = [("WT", [3, 4, 5]), ("KO", [6, 8, 10])];
/// Each age in days, and its number of network bursts.
const AGES: [(u32, usize); 2] = [(14, 3), (28, 6)];

/// The spikes of each electrode outside the network bursts.
const BACKGROUND_SPIKE_COUNT: usize = 60;
/// The background spikes that the electrodes of the assembly share.
const ASSEMBLY_SPIKE_COUNT: usize = 45;
/// The standard deviation of a shared spike's time.
const ASSEMBLY_DEVIATION_SECONDS: f32 = 0.001;
/// The spikes of each electrode in one network burst.
const BURST_SPIKE_COUNT: usize = 15;
/// The standard deviation of their times about the burst's centre.
const BURST_DEVIATION_SECONDS: f32 = 0.15;

// Amplitudes, in ADC units.
const NOISE_AMPLITUDE: f32 = 25.0;
const SPIKE_WAVEFORM: [i16; 10] = [-80, -210, -300, -210, -60, 50, 80, 70, 40, 15];
/// Each step of the field potential, which is a first-order autoregressive process.
const FIELD_STEP_AMPLITUDE: f32 = 6.0;
const FIELD_AUTOCORRELATION: f32 = 0.999;

/// One simulated culture.
pub struct Culture {
    /// The path of its recording, relative to the manifest.
    pub relative_path: String,
    genotype: &'static str,
    age_days: u32,
    assembly_size: usize,
    burst_count: usize,
    seed: u64,
}

/// Returns the cultures of the study.
pub fn list_cultures() -> Vec<Culture> {
    let mut cultures = Vec::new();
    for (genotype, assembly_sizes) in GENOTYPES {
        for (age_days, burst_count) in AGES {
            for (number, assembly_size) in (1..).zip(assembly_sizes) {
                cultures.push(Culture {
                    relative_path: format!("cultures/{genotype}-{age_days}-{number}.raw"),
                    genotype,
                    age_days,
                    assembly_size,
                    burst_count,
                    seed: cultures.len() as u64,
                });
            }
        }
    }
    cultures
}

/// Returns the text of the study's manifest.
pub fn format_manifest(cultures: &[Culture]) -> String {
    let mut text = "path,genotype,age\n".to_owned();
    for culture in cultures {
        text += &format!(
            "{},{},{}\n",
            culture.relative_path, culture.genotype, culture.age_days
        );
    }
    text
}

impl Culture {
    /// Writes the culture's raw recording to `path`.
    pub fn write_recording(&self, path: &Path) -> Result<()> {
        let mut rng = SmallRng::seed_from_u64(self.seed);
        let trains = self.generate_trains(&mut rng);
        let mut frames = generate_noise(&mut rng);
        for (electrode, train) in trains.into_iter().enumerate() {
            for seconds in train {
                let first_frame = (seconds * SAMPLE_RATE as f32) as usize;
                for (frame, value) in frames.iter_mut().skip(first_frame).zip(SPIKE_WAVEFORM) {
                    frame[electrode] += value;
                }
            }
        }
        // The electrodes are the middle of an 8 x 8 grid.
        let positions: Vec<[usize; 2]> = (0..ELECTRODE_COUNT)
            .map(|electrode| [2 + electrode % GRID_SIDE, 2 + electrode / GRID_SIDE])
            .collect();
        write_raw_file(path, SAMPLE_RATE, &positions, |file| {
            for frame in frames {
                file.write_all(frame.map(i16::to_le_bytes).as_flattened())?;
            }
            Ok(())
        })
    }

    /// Returns each electrode's spike times in seconds, in no order.
    fn generate_trains(&self, rng: &mut SmallRng) -> Vec<Vec<f32>> {
        let burst_interval = DURATION_SECONDS / self.burst_count as f32;
        let burst_times: Vec<f32> = (0..self.burst_count)
            .map(|index| (index as f32 + rng.random_range(0.2..0.8)) * burst_interval)
            .collect();
        let assembly_times: Vec<f32> = (0..ASSEMBLY_SPIKE_COUNT)
            .map(|_| rng.random_range(0.0..DURATION_SECONDS))
            .collect();
        let mut trains = vec![Vec::new(); ELECTRODE_COUNT];
        for (index, train) in trains.iter_mut().enumerate() {
            if index < self.assembly_size {
                for time in &assembly_times {
                    train.push(time + ASSEMBLY_DEVIATION_SECONDS * sample_normal(rng.random()));
                }
            }
            train.resize_with(BACKGROUND_SPIKE_COUNT, || {
                rng.random_range(0.0..DURATION_SECONDS)
            });
            for time in burst_times.repeat(BURST_SPIKE_COUNT) {
                train.push(time + BURST_DEVIATION_SECONDS * sample_normal(rng.random()));
            }
        }
        trains.shuffle(rng);
        trains
    }
}

/// Returns frames of independent noise on a slow field potential that all electrodes share.
fn generate_noise(rng: &mut SmallRng) -> Vec<[i16; ELECTRODE_COUNT]> {
    let mut frames = vec![[0; ELECTRODE_COUNT]; FRAME_COUNT];
    let mut field_potential = 0.0;
    for frame in &mut frames {
        field_potential = FIELD_AUTOCORRELATION * field_potential
            + FIELD_STEP_AMPLITUDE * sample_normal(rng.random());
        for sample in frame {
            *sample = (field_potential + NOISE_AMPLITUDE * sample_normal(rng.random())) as i16;
        }
    }
    frames
}
