//! Generates the resting-state scan of `corral demo --fmri`, with its mask, atlas and confounds.
//!
//! The scan is as a preprocessing pipeline leaves it: realigned, but not cleaned. Twelve regions
//! form three independent networks, under a drift, physiological noise and the effects of motion.

use std::array::from_fn;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use corral_dataset::{Dtype, ImageGrid};
use corral_fmri::{Motion, compute_framewise_displacements};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::random::sample_normal;

/// The scan.
pub const SCAN_FILE: &str = "bold.nii";
/// The region number of each voxel, on a grid twice as fine as the scan's.
pub const ATLAS_FILE: &str = "atlas.nii";
/// The regions' names.
pub const LABELS_FILE: &str = "atlas.tsv";
/// The confounds, with fMRIPrep's column names.
pub const CONFOUNDS_FILE: &str = "confounds.tsv";
const MASK_FILE: &str = "mask.nii";

/// The NIfTI field `descrip` of the scan, and its offset in the header.
const DESCRIPTION: &[u8] = b"simulated by corral demo";
const DESCRIPTION_OFFSET: usize = 148;
const VOLUME_COUNT: usize = 200;
const REPETITION_SECONDS: f64 = 2.0;
const SCAN_SIZE: [usize; 3] = [25, 30, 20];
const VOXEL_MILLIMETRES: f64 = 6.0;
/// The position of the first voxel. Positions are in millimetres, and resemble MNI's.
const GRID_ORIGIN: [f64; 3] = [-72.0, -102.0, -36.0];
const BRAIN_CENTER: [f64; 3] = [0.0, -16.0, 14.0];
const BRAIN_RADII: [f64; 3] = [70.0, 88.0, 64.0];
const REGION_RADIUS: f64 = 12.0;
const REGIONS_PER_NETWORK: usize = 4;
/// Each region's name and centre, network by network.
const REGIONS: [(&str, [f64; 3]); 12] = [
    ("default_pcc", [0.0, -52.0, 26.0]),
    ("default_mpfc", [0.0, 52.0, 4.0]),
    ("default_left", [-46.0, -62.0, 30.0]),
    ("default_right", [46.0, -62.0, 30.0]),
    ("motor_sma", [0.0, -6.0, 58.0]),
    ("motor_cingulate", [0.0, 12.0, 36.0]),
    ("motor_left", [-38.0, -22.0, 54.0]),
    ("motor_right", [38.0, -22.0, 54.0]),
    ("visual_calcarine", [0.0, -88.0, 4.0]),
    ("visual_lingual", [0.0, -66.0, -8.0]),
    ("visual_left", [-32.0, -80.0, 2.0]),
    ("visual_right", [32.0, -80.0, 2.0]),
];
/// The volumes in which the head moves abruptly, and the signal drops.
const JERK_VOLUMES: [usize; 6] = [37, 38, 92, 140, 141, 142];
/// The coefficient of the first-order autoregressive process behind each signal.
const AUTOCORRELATION: f64 = 0.5;

// Intensities, in the scan's unit.
const BRAIN_INTENSITY: f64 = 1000.0;
const NETWORK_AMPLITUDE: f64 = 8.0;
/// With this much activity of their own, two regions of a network have an r of 0.64.
const REGION_AMPLITUDE: f64 = 6.0;
const PHYSIOLOGY_AMPLITUDE: f64 = 6.0;
const NOISE_AMPLITUDE: f64 = 8.0;
const DRIFT_PER_VOLUME: f64 = -0.2;
const JERK_INTENSITY: f64 = -50.0;
/// The change for a translation of 1 mm, at 1 mm from the centre along the same axis.
const MOTION_GAIN: f64 = 0.1;

/// The time series that all voxels are mixed from.
struct Sources {
    regions: Vec<Vec<f64>>,
    white_matter: Vec<f64>,
    csf: Vec<f64>,
    motions: Vec<Motion>,
}

impl Sources {
    fn generate(rng: &mut SmallRng) -> Self {
        let mut regions = Vec::new();
        for _ in REGIONS.chunks(REGIONS_PER_NETWORK) {
            let network = generate_signal(rng, NETWORK_AMPLITUDE);
            for _ in 0..REGIONS_PER_NETWORK {
                let own = generate_signal(rng, REGION_AMPLITUDE);
                regions.push(
                    network
                        .iter()
                        .zip(own)
                        .map(|(shared, own)| shared + own)
                        .collect(),
                );
            }
        }
        let mut motions = vec![Motion::default()];
        for volume in 1..VOLUME_COUNT {
            let mut motion = motions[volume - 1].map(|value| value + 0.02 * draw_normal(rng));
            if let Some(index) = JERK_VOLUMES.iter().position(|&jerk| jerk == volume) {
                motion[index % 3] += if index % 2 == 0 { 0.9 } else { -0.7 };
            }
            motions.push(motion);
        }
        Self {
            regions,
            white_matter: generate_signal(rng, PHYSIOLOGY_AMPLITUDE),
            csf: generate_signal(rng, PHYSIOLOGY_AMPLITUDE),
            motions,
        }
    }

    /// Returns the intensity at `position` in the brain, without the voxel's own noise.
    fn compute_intensity(&self, volume: usize, position: [f64; 3], region: Option<usize>) -> f64 {
        let mut intensity = BRAIN_INTENSITY
            + DRIFT_PER_VOLUME * volume as f64
            + self.white_matter[volume]
            + self.csf[volume]
            + region.map_or(0.0, |index| self.regions[index][volume]);
        for axis in 0..3 {
            let distance = position[axis] - BRAIN_CENTER[axis];
            intensity += MOTION_GAIN * distance * self.motions[volume][axis];
        }
        if JERK_VOLUMES.contains(&volume) {
            intensity += JERK_INTENSITY;
        }
        intensity
    }

    fn format_confounds(&self) -> String {
        let mut text = "csf\tcsf_derivative1\twhite_matter\tframewise_displacement\t\
                        trans_x\ttrans_y\ttrans_z\trot_x\trot_y\trot_z\n"
            .to_owned();
        let displacements = compute_framewise_displacements(&self.motions);
        for (volume, motion) in self.motions.iter().enumerate() {
            let has_previous = volume > 0;
            let mut values = vec![
                Some(BRAIN_INTENSITY + self.csf[volume]),
                has_previous.then(|| self.csf[volume] - self.csf[volume - 1]),
                Some(BRAIN_INTENSITY + self.white_matter[volume]),
                has_previous.then_some(displacements[volume]),
            ];
            values.extend(motion[..3].iter().copied().map(Some));
            values.extend(motion[3..].iter().map(|degrees| Some(degrees.to_radians())));
            let format_cell = |value: Option<f64>| match value {
                Some(value) => format!("{value:.6}"),
                None => "n/a".to_owned(),
            };
            text += &Vec::from_iter(values.into_iter().map(format_cell)).join("\t");
            text.push('\n');
        }
        text
    }
}

fn draw_normal(rng: &mut SmallRng) -> f64 {
    sample_normal(rng.random()).into()
}

/// Returns a stationary series whose standard deviation is `amplitude`.
fn generate_signal(rng: &mut SmallRng, amplitude: f64) -> Vec<f64> {
    let innovation = (1.0 - AUTOCORRELATION * AUTOCORRELATION).sqrt();
    let mut value = draw_normal(rng);
    let draw_next = |_| {
        value = AUTOCORRELATION * value + innovation * draw_normal(rng);
        amplitude * value
    };
    (0..VOLUME_COUNT).map(draw_next).collect()
}

/// Returns the squared distance from `center`, in units of `radii`.
fn compute_squared_distance(position: [f64; 3], center: [f64; 3], radii: [f64; 3]) -> f64 {
    let offsets = (0..3).map(|axis| (position[axis] - center[axis]) / radii[axis]);
    offsets.map(|offset| offset * offset).sum()
}

fn find_region(position: [f64; 3]) -> Option<usize> {
    let mut centers = REGIONS.iter().map(|&(_, center)| center);
    centers.position(|center| compute_squared_distance(position, center, [REGION_RADIUS; 3]) <= 1.0)
}

fn is_in_brain(position: [f64; 3]) -> bool {
    compute_squared_distance(position, BRAIN_CENTER, BRAIN_RADII) <= 1.0
        || find_region(position).is_some()
}

/// Returns the scan's grid with each voxel divided by `factor`, and each voxel's position.
fn create_grid(factor: usize) -> (ImageGrid, Vec<[f64; 3]>) {
    let step = VOXEL_MILLIMETRES / factor as f64;
    let mut affine = GRID_ORIGIN.map(|origin| [0.0, 0.0, 0.0, origin]);
    for (axis, row) in affine.iter_mut().enumerate() {
        row[axis] = step;
    }
    let grid = ImageGrid::from_affine(SCAN_SIZE.map(|length| length * factor), affine);
    let locate_voxel = |voxel| {
        let coordinates = grid.unravel_index(voxel);
        from_fn(|axis| GRID_ORIGIN[axis] + step * coordinates[axis] as f64)
    };
    let positions = (0..grid.voxel_count()).map(locate_voxel).collect();
    (grid, positions)
}

/// Encodes an image of bytes on the grid of [`create_grid`].
fn encode_image(factor: usize, get_value: fn([f64; 3]) -> u8) -> Vec<u8> {
    let (grid, positions) = create_grid(factor);
    let mut bytes = grid.encode_nifti_header(Dtype::Uint8, 1, None);
    bytes.extend(positions.into_iter().map(get_value));
    bytes
}

fn encode_scan_header(grid: &ImageGrid) -> Vec<u8> {
    let mut header =
        grid.encode_nifti_header(Dtype::Int16, VOLUME_COUNT as u64, Some(REPETITION_SECONDS));
    header[DESCRIPTION_OFFSET..][..DESCRIPTION.len()].copy_from_slice(DESCRIPTION);
    header
}

/// Returns whether `path` has the header of the demo's scan.
pub fn is_demo_scan(path: &Path) -> bool {
    let mut prefix = [0; DESCRIPTION_OFFSET + DESCRIPTION.len()];
    let result = File::open(path).and_then(|mut file| file.read_exact(&mut prefix));
    result.is_ok() && prefix.ends_with(DESCRIPTION)
}

fn encode_scan(sources: &Sources, rng: &mut SmallRng) -> Vec<u8> {
    let (grid, positions) = create_grid(1);
    let describe_voxel =
        |position| is_in_brain(position).then(|| (position, find_region(position)));
    let voxels = Vec::from_iter(positions.into_iter().map(describe_voxel));
    let mut bytes = encode_scan_header(&grid);
    for volume in 0..VOLUME_COUNT {
        for voxel in &voxels {
            let intensity = voxel.map_or(0.0, |(position, region)| {
                sources.compute_intensity(volume, position, region)
                    + NOISE_AMPLITUDE * draw_normal(rng)
            });
            bytes.extend_from_slice(&(intensity.round() as i16).to_le_bytes());
        }
    }
    bytes
}

/// Returns the name and the contents of each file.
pub fn generate_files() -> Vec<(&'static str, Vec<u8>)> {
    let mut rng = SmallRng::seed_from_u64(1995);
    let sources = Sources::generate(&mut rng);
    let mut labels = "index\tname\n".to_owned();
    for (number, (name, _)) in (1..).zip(REGIONS) {
        labels += &format!("{number}\t{name}\n");
    }
    let get_region_number = |position| find_region(position).map_or(0, |index| index as u8 + 1);
    vec![
        (SCAN_FILE, encode_scan(&sources, &mut rng)),
        (
            MASK_FILE,
            encode_image(1, |position| is_in_brain(position).into()),
        ),
        (ATLAS_FILE, encode_image(2, get_region_number)),
        (LABELS_FILE, labels.into_bytes()),
        (CONFOUNDS_FILE, sources.format_confounds().into_bytes()),
    ]
}
