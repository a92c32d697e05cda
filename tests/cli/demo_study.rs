//! `corral demo --study`, and the tutorial that starts from it.

use crate::harness::TestDirectory;

#[test]
fn study_demo_overwrites_no_file_of_the_user() {
    for name in ["study.csv", "cultures/KO-28-3.raw"] {
        let directory = TestDirectory::new();
        let path = format!("corral-demo/{name}");
        directory.write(&path, "path\nown.raw\n");
        directory.assert_fails(
            "demo --study --force",
            2,
            &format!("would overwrite {path}"),
        );
        assert_eq!(directory.read_text(&path), "path\nown.raw\n");
    }
}

#[test]
#[ignore = "needs Python with pandas and SciPy"]
fn tutorial_recovers_the_simulated_assemblies_and_bursts() {
    TestDirectory::new().run_page_examples("mea-study.md");
}
