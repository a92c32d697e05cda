//! Cleaning, masks and atlases on other grids, seed maps, and the fMRI tutorial.

mod execution;
mod fixtures;
mod images;
mod values;

use crate::harness::TestDirectory;

#[test]
#[ignore = "needs Python with nilearn"]
fn results_match_nilearn_and_scipy() {
    TestDirectory::new().run_oracle("cleaning.py");
}

#[test]
#[ignore = "needs Python"]
fn fmri_tutorial_recovers_the_simulated_networks() {
    TestDirectory::new().run_page_examples("tutorial-fmri.md");
}

#[test]
fn fmri_demo_overwrites_no_file_of_the_user() {
    let directory = TestDirectory::new();
    directory.write("corral-demo/atlas.tsv", "mine");
    directory.assert_fails(
        "demo --fmri --force",
        2,
        "would overwrite corral-demo/atlas.tsv",
    );
    assert_eq!(directory.read_text("corral-demo/atlas.tsv"), "mine");
}
