//! Options read from a TOML file with `--config`.

use crate::harness::{TestDirectory, format_index_lines};
use crate::oracle::{TestRecording, assert_correlations};

#[test]
fn config_file_sets_flags_and_command_line_overrides_it() {
    let directory = TestDirectory::new();
    directory.write("study/in.txt", format_index_lines(6));
    directory.write("study/extra", "!");
    directory.write_script("study/work", "echo $1 $(cat) $(cat extra)");
    let config = "# An experiment\ninput = 'in.txt'\nlines = true\npart_records = 3 # each\nfile = ['extra']\nout = 'out'\nprogram = ['./work', 'n={index}']";
    directory.write("study/job.toml", config);
    directory.run_corral("run --config study/job.toml");
    assert_eq!(
        directory.read_text("study/out/result"),
        "n=0 0 1 2 !\nn=1 3 4 5 !\n"
    );
    directory.run_corral("run --part-records 5 --config study/job.toml --out other -- tail -n 1");
    assert_eq!(directory.read_text("other/result"), "4\n5\n");

    let recording = TestRecording::random(4, 1000);
    directory.write("in.npy", recording.encode_int16_npy());
    directory.write(
        "job.toml",
        "input = 'in.npy'\nrate = 1000\nwindow = '0.4s'\nstep = 300\npick = [0, 1, '2-3']",
    );
    directory.run_corral("correlate --config job.toml --out out");
    assert_correlations(&directory, &recording.compute_correlations(400, 300), 1e-7);
}

#[test]
fn invalid_config_is_rejected_with_reason() {
    let directory = TestDirectory::new();
    for (text, message) in [
        ("cuont = 3", "no setting called cuont"),
        ("count = = 3", "line 1"),
        ("lines = 'yes'", "true or false"),
        ("ranges = ''", "ranges is an empty path"),
    ] {
        directory.write("job.toml", text);
        directory.assert_fails("run --config job.toml --out out -- true", 2, message);
    }
}
