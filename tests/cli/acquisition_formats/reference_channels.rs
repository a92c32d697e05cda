//! Auxiliary and bad channels under `--reference average`.
//!
//! Three orthogonal electrodes of equal variance have r = -1/2 after their average is subtracted,
//! and 2/3 of their variance. Any other channel in the average changes that.

use super::helpers::{compute_walsh_sample, encode_int16, write_brainvision};
use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations};

/// Returns channels that are each the sum of the Walsh functions with the given indices.
fn build_recording(channels: &[&[usize]]) -> TestRecording {
    let values = (0..800).flat_map(|frame| {
        channels.iter().map(move |indices| {
            let waves = indices
                .iter()
                .map(|&index| compute_walsh_sample(index, frame));
            90.0 * waves.sum::<f64>()
        })
    });
    TestRecording {
        channel_count: channels.len(),
        values: values.collect(),
    }
}

#[track_caller]
fn assert_referenced_correlations(directory: &TestDirectory, input: &str, expected: &[f64]) {
    directory.run_corral(&format!(
        "correlate {input} --reference average --out out --force"
    ));
    assert_correlations(directory, &[expected.to_vec()], 1e-5);
}

#[test]
fn auxiliary_channels_are_neither_in_the_average_nor_referenced() {
    let directory = TestDirectory::new();
    let recording = build_recording(&[&[1], &[1], &[2], &[2], &[3]]);
    write_brainvision(
        &directory,
        &recording,
        &["C3", "ECG", "C4", "Skin,,1,uS", "Cz"],
        "",
    );
    assert_referenced_correlations(&directory, "a.vhdr", &[-0.5; 3]);

    let with_same_wave = (2.0_f64 / 3.0).sqrt();
    let with_other_wave = -with_same_wave / 2.0;
    assert_referenced_correlations(
        &directory,
        "a.vhdr --pick 0-2",
        &[with_same_wave, -0.5, with_other_wave],
    );
    assert_referenced_correlations(
        &directory,
        "a.vhdr --pick-labels C3,ECG,Skin",
        &[with_same_wave, with_other_wave, 0.0],
    );
}

#[test]
fn bad_channel_is_referenced_but_is_not_in_the_average() {
    let directory = TestDirectory::new();
    directory.write(
        "a.bin",
        encode_int16(&build_recording(&[&[1], &[1, 4], &[2], &[3]])),
    );
    directory.write(
        "a.meta",
        "nSavedChans=4\nimSampRate=30000\n~snsChanMap=(4,0,0)(AP0;0:0)(AP1;1:1)(AP2;2:2)(AP3;3:3)\n\
         ~snsShankMap=(1,2,480)(0:0:0:1)(0:1:0:0)(0:0:1:1)(0:1:1:1)",
    );
    assert_referenced_correlations(&directory, "a.bin", &[-0.5; 3]);

    // The bad channel has a variance of 5/3, and covariances of 2/3 and -1/3.
    let scale = 0.1_f64.sqrt();
    assert_referenced_correlations(&directory, "a.bin --pick 0-2", &[2.0 * scale, -0.5, -scale]);
}
