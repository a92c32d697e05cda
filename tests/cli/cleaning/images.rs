//! Atlases and masks on other grids, region names, and seed maps.

use super::fixtures::*;
use crate::harness::TestDirectory;
use crate::oracle::{assert_correlations, read_npy};

/// The scan has 4 mm voxels, with the first at -4 mm.
const SCAN_SIZE: [usize; 3] = [3, 3, 3];
const VOXEL_COUNT: usize = 27;
const CENTRAL_VOXEL: usize = 13;

/// Writes `bold.nii`, in which each voxel is a channel of [`create_recording`]. Voxel 0 is constant.
fn write_scan(directory: &TestDirectory) {
    let mut recording = create_recording(directory, VOXEL_COUNT);
    recording.set_samples(0, 0..FRAME_COUNT, 3.3);
    directory.write(
        "bold.nii",
        encode_nifti(SCAN_SIZE, 4.0, -4.0, &recording.values),
    );
}

/// Writes an image of 2 mm voxels from -6 mm, in which these voxels of the scan have these values.
/// The voxel after the first, which is between the scan's, has the value 9.
fn write_fine_image(directory: &TestDirectory, name: &str, voxels: &[(usize, f64)]) {
    let mut values = vec![0.0; 7 * 7 * 7];
    for &(voxel, value) in voxels {
        let [x, y, z] = [voxel % 3, voxel / 3 % 3, voxel / 9].map(|index| 2 * index + 1);
        values[(z * 7 + y) * 7 + x] = value;
    }
    values[1] = 9.0;
    directory.write(name, encode_nifti([7; 3], 2.0, -6.0, &values));
}

#[test]
fn atlas_on_another_grid_is_resampled_and_named() {
    let directory = TestDirectory::new();
    write_scan(&directory);
    write_fine_image(&directory, "atlas.nii", &[(4, 2.0), (6, 2.0), (20, 7.0)]);
    directory.write(
        "atlas.tsv",
        "index\tname\n2\tleft insula\n7\tright\n9\ttiny\n",
    );
    directory
        .run_corral(&format!(
            "correlate bold.nii --atlas atlas.nii --atlas-labels atlas.tsv {CLEANING_FLAGS} --out out"
        ))
        .assert_output_contains("atlas.nii is resampled from its grid of 7 x 7 x 7 voxels")
        .assert_output_contains("no voxel in the input's grid or mask: 1 region (tiny)");
    // The mean of two signals has the mean of their angles.
    assert_correlations(
        &directory,
        &[vec![(get_angle(5) - get_angle(20)).cos()]],
        1e-6,
    );
    let channels = directory.read_text("out/channels.csv");
    assert!(
        channels.contains(",left insula,") && channels.contains(",right,"),
        "{channels}"
    );
}

#[test]
fn seed_map_has_each_voxels_correlation_with_the_sphere() {
    let directory = TestDirectory::new();
    write_scan(&directory);
    // The sphere has the central voxel and its two neighbours along x.
    let voxels = [0, 5, 12, CENTRAL_VOXEL, 14, 26];
    write_fine_image(&directory, "mask.nii", &voxels.map(|voxel| (voxel, 1.0)));
    let arguments = format!("bold.nii --mask mask.nii --seed-sphere -0,0,0,4 {CLEANING_FLAGS}");
    directory
        .run_on_streaming_agents("correlate", &arguments, 1)
        .assert_output_contains("seed: the mean of 3 voxels within 4 mm")
        .assert_output_contains("where constant: 1 voxel");
    let map = &read_npy::<f32>(&directory, "out/seed_map.npy")[0];
    assert!(map[0].is_nan());
    for (&voxel, &r) in voxels.iter().zip(map).skip(1) {
        let expected = (get_angle(voxel) - get_angle(CENTRAL_VOXEL)).cos();
        assert!((f64::from(r) - expected).abs() < 1e-6, "voxel {voxel}: {r}");
    }
    assert!(
        directory.contains("out/seed_map.nii.gz") && !directory.contains("out/correlations.npy")
    );

    directory.run_corral("export out --to csv --out map.csv");
    let exported = directory.read_lines("map.csv");
    assert_eq!(exported.len(), voxels.len());
    assert!(exported[1].ends_with(&map[1].to_string()), "{exported:?}");
    directory.assert_fails("report out", 2, "holds a seed map");
    directory.assert_fails("export out --to gexf", 2, "holds a seed map");
    directory.assert_fails(
        "correlate bold.nii --seed-sphere 40,0,0,4 --out far",
        2,
        "selects no voxel",
    );
}

#[test]
fn study_has_a_seed_map_for_each_recording() {
    let directory = TestDirectory::new();
    write_scan(&directory);
    directory.write("other.nii", directory.read("bold.nii"));
    let flags = "--seed-sphere 0,0,0,0 --window 30 --fisher-z --detrend";
    directory.run_corral(&format!("correlate bold.nii other.nii {flags} --out study"));
    directory.run_corral(&format!("correlate bold.nii {flags} --out single"));
    directory.assert_same_results("study/other", "single");
    assert_eq!(
        directory.read_column("study/summary.csv", "window_count"),
        [3.0, 3.0]
    );
}
