//! `corral fmri`.

use corral_dataset::{Dtype, ImageGrid, LocalFileSystem, ReadOptions, Source};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::harness::TestDirectory;

const VOXEL_COUNT: usize = 8 * 8 * 8;

/// Returns the voxel values of a NIfTI map.
fn read_map(directory: &TestDirectory, name: &str) -> Vec<f64> {
    let source = Source::new(&directory.path(name), ReadOptions::default()).unwrap();
    let volumes = source.open_volumes(&LocalFileSystem).unwrap();
    volumes.dataset.read_f64(0..1).unwrap()
}

#[test]
fn planted_cluster_is_found_locally_and_on_agents() {
    let directory = TestDirectory::new();
    let mut rng = SmallRng::seed_from_u64(0);
    // Label 0 is background, 1 is inactive brain, and 2 switches level every five volumes.
    let expected_label = |voxel: usize| [0, 1, 1, 2][voxel * 4 / VOXEL_COUNT];
    let samples: Vec<i16> = (0..100 * VOXEL_COUNT)
        .map(|index| {
            let block_design = (index / VOXEL_COUNT / 5 % 2) as i16;
            let levels = [10, 1000, 1000 + 90 * block_design];
            levels[expected_label(index % VOXEL_COUNT)] + rng.random_range(0..9)
        })
        .collect();
    let header = ImageGrid {
        size: vec![8; 3],
        ..ImageGrid::default()
    }
    .encode_nifti_header(Dtype::Int16, 100, Some(2.0));
    directory.write("in.nii", [&header, bytemuck::cast_slice(&samples)].concat());

    directory
        .run_corral("fmri in.nii --out local")
        .assert_output_contains("mask: 384 of 512 voxels")
        .assert_output_contains("(chosen)");
    assert_eq!(
        read_map(&directory, "local/clusters.nii.gz"),
        (0..VOXEL_COUNT)
            .map(|voxel| expected_label(voxel) as f64)
            .collect::<Vec<_>>()
    );
    assert_eq!(
        [
            read_map(&directory, "local/crossings.nii.gz")[511],
            read_map(&directory, "local/peak_frequency.nii.gz")[511]
        ],
        [19.0, f64::from(0.05_f32)]
    );
    let report = directory.render_report("local");
    // The mask excludes the first two of the eight slices.
    assert_eq!(report["slices"]["zIndices"], json!([2, 3, 4, 5, 6, 7]));
    let crossings = &report["features"][4];
    assert_eq!(crossings["name"], "crossings");
    assert_eq!(crossings["range"][0], 19.0);
    let cluster_columns = report["clusters"].as_array().unwrap();
    let sizes = cluster_columns
        .iter()
        .find(|column| column["name"] == "voxels");
    // This is the base64 of the float32 values 256 and 128.
    assert_eq!(sizes.unwrap()["values"], "AACAQwAAAEM=");
    for flags in [
        "",
        "--align --smooth 2 --save-volumes --mask local/mask.nii.gz",
    ] {
        directory.run_corral(&format!(
            "fmri in.nii {flags} --part-voxels 50 --out expected --force"
        ));
        directory.run_on_streaming_agents(
            "fmri",
            &format!("in.nii {flags} --part-voxels 50 --force"),
            2,
        );
        directory.assert_same_results("out", "expected");
    }
}

#[test]
#[ignore = "needs the sample recordings, Chromium, and Python with nilearn"]
fn fmri_matches_python_oracles() {
    TestDirectory::new().run_oracle("fmri.py");
}
