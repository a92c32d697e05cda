//! Installation: the help text, the builds and the Python package.

use crate::harness::{TestDirectory, quote_path, repository_root};

/// Returns the subcommands that `corral --help` lists.
fn list_commands(directory: &TestDirectory) -> Vec<String> {
    let help = directory.run_corral("--help").stdout;
    let command_lines = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = command_lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names
        .filter(|name| !["", "help"].contains(name))
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_help_starts_with_example_that_parses() {
    let directory = TestDirectory::new();
    let commands = list_commands(&directory);
    assert!(commands.len() > 20, "{commands:?}");
    for command in commands {
        let help = directory.run_corral(&format!("{command} --help")).stdout;
        let example = help.split("\n\n").next().unwrap().replace('\n', " ");
        let arguments = example
            .strip_prefix(&format!("Example: corral {command}"))
            .expect(&example);
        let without_redirection = arguments.split(" > ").next().unwrap();
        let flags = without_redirection.split(" -- ").next().unwrap();
        // Flags are parsed in order, so an invalid one would be rejected before `--help` is seen.
        let output = directory.run_corral(&format!("{command} {flags} --help"));
        assert_eq!(output.stdout, help);
    }
}

#[test]
fn man_pages_and_completions_cover_every_command() {
    let directory = TestDirectory::new();
    directory.run_corral("man pages");
    for command in list_commands(&directory) {
        assert!(
            directory
                .read_text(&format!("pages/corral-{command}.1"))
                .contains(&format!("Example: corral {command}"))
        );
    }
    directory.write(
        "corral.bash",
        directory.run_corral("completions bash").stdout,
    );
    let completion_script = "source corral.bash; COMP_WORDS=(corral correlate --thresh); COMP_CWORD=2; \
        _corral corral --thresh correlate; echo ${COMPREPLY[@]}";
    assert_eq!(
        directory
            .spawn_command(&format!("bash -c '{completion_script}'"))
            .expect_exit(0)
            .stdout,
        "--threshold\n"
    );
}

#[test]
#[ignore = "needs the builds that .ci/run installs"]
fn every_build_runs_demo_outside_checkout() {
    let directory = TestDirectory::new();
    let target = repository_root().join("target");
    directory.run_corral("demo --listen 127.0.0.1 --out expected");
    let wheel_executable = directory
        .spawn_command("python3 -c 'import corral; print(corral._calls.find_executable())'")
        .expect_exit(0)
        .stdout;
    let builds = [
        target.join("installed/bin/corral"),
        target.join(format!("static/corral-linux-{}", std::env::consts::ARCH)),
        wheel_executable.trim().into(),
    ];
    for build in builds {
        directory
            .spawn_command(&format!(
                "{} demo --listen 127.0.0.1 --out actual",
                quote_path(&build)
            ))
            .expect_exit(0);
        directory.assert_same_bytes("actual/correlations.npy", "expected/correlations.npy");
    }
}

#[test]
#[ignore = "needs `pip install .`"]
fn python_package_matches_command_line() {
    TestDirectory::new().run_oracle("package.py");
}

#[test]
#[ignore = "needs `pip install .`"]
fn python_functions_match_their_commands() {
    TestDirectory::new().run_oracle("package_commands.py");
}

#[test]
#[ignore = "needs `pip install .`"]
fn python_results_have_correct_labels_and_plots() {
    TestDirectory::new().run_oracle("package_results.py");
}

#[test]
#[ignore = "needs `pip install .`"]
fn python_objects_match_their_files() {
    TestDirectory::new().run_oracle("input_objects.py");
}

#[test]
#[ignore = "needs `pip install .`"]
fn python_tables_match_their_files() {
    TestDirectory::new().run_oracle("input_tables.py");
}

#[test]
#[ignore = "needs `pip install .`"]
fn lazy_python_objects_are_read_in_chunks() {
    TestDirectory::new().run_oracle("input_chunks.py");
}
