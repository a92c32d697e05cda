//! `corral run`: splitting the input, running the program and collecting its outputs.

use crate::harness::{REMOTE_ONLY, TestDirectory, format_index_lines, repository_root};
use crate::oracle::{TestRecording, read_correlations};

/// Prints a partition's description, and then its bytes in brackets.
const DESCRIBE_PROGRAM: &str = "-- sh -c 'printf \"{index}:{start}-{end}[%s] \" \"$(cat)\"'";

#[test]
fn every_split_mode_passes_expected_records() {
    let directory = TestDirectory::new();
    directory.write("in", "aabbccddeeffgghhiijj");
    directory.write("ranges", "7,10\n0,8\n");
    for (split, expected) in [
        ("--parts 3", "0:0-3[aabbcc] 1:3-6[ddeeff] 2:6-10[gghhiijj] "),
        ("--part-records 6", "0:0-6[aabbccddeeff] 1:6-10[gghhiijj] "),
        (
            "--window 4 --step 3",
            "0:0-4[aabbccdd] 1:3-7[ddeeffgg] 2:6-10[gghhiijj] ",
        ),
        ("--window 2 --step 7", "0:0-2[aabb] 1:7-9[hhii] "),
        (
            "--window 2 --step 1 --parts 3",
            "0:0-4[aabbccdd] 1:3-7[ddeeffgg] 2:6-10[gghhiijj] ",
        ),
        ("--ranges ranges", "0:7-10[hhiijj] 1:0-8[aabbccddeeffgghh] "),
    ] {
        let arguments = format!("--input in --record-bytes 2 {split} --force");
        directory.run_corral(&format!("run {arguments} --out out {DESCRIBE_PROGRAM}"));
        assert_eq!(directory.read_text("out/result"), expected);
        directory.run_on_streaming_agents("run", &format!("{arguments} {DESCRIBE_PROGRAM}"), 2);
        assert_eq!(directory.read_text("out/result"), expected);
    }
    directory.run_corral(&format!(
        "run --count 2 --out out --force {DESCRIBE_PROGRAM}"
    ));
    assert_eq!(directory.read_text("out/result"), "0:0-1[] 1:1-2[] ");
    directory
        .run_corral("run --input in --record-bytes 2 --parts 99 --dry-run -- cat")
        .assert_output_contains("10 partitions")
        .assert_output_contains("partition 9: records 9 to 10, 2 bytes");
}

#[test]
fn lines_keep_their_endings_and_repeat_their_header() {
    let directory = TestDirectory::new();
    directory.write("in.csv", "name\r\na\r\n\r\nccc\r\nd");
    directory.write("ranges", "3 4\n0 1");
    for (split, expected) in [
        ("--parts 2", "name\r\na\r\n\r\nname\r\nccc\r\nd"),
        ("--ranges ranges", "name\r\ndname\r\na\r\n"),
    ] {
        directory.run_on_streaming_agents(
            "run",
            &format!("--input in.csv --lines --header-lines 1 {split} --force -- cat"),
            1,
        );
        assert_eq!(directory.read_text("out/result"), expected);
    }
}

#[test]
fn large_text_is_indexed_during_run() {
    let directory = TestDirectory::new();
    // Extending the file sparsely gives it one very long last line.
    directory.write("in", format_index_lines(1000));
    std::fs::File::options()
        .write(true)
        .open(directory.path("in"))
        .unwrap()
        .set_len(300 << 20)
        .unwrap();
    directory.run_corral("run --input in --lines --part-records 400 --out out -- sh -c 'echo {start} {end} $(head -n 1)'");
    assert_eq!(
        directory.read_text("out/result"),
        "0 400 0\n400 800 400\n800 1001 800\n"
    );
}

#[test]
fn ranges_file_is_read_in_every_notation() {
    let directory = TestDirectory::new();
    directory.write("in", format_index_lines(2000));
    let utf16: Vec<u8> = "\u{feff}0\t2\r\n5\t1000\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        "0,2\n5,1000",
        "\u{feff}Start;End\r\n\r\n0;2\r\n;\r\n5;1000\r\n",
        "Trials of day 3\n\nstart end\n  0   2  # the first\n5, 1000\n",
        ",label,\"stop\",start\n0,\"a, b\",2.0,0\n1,c,1e3,5\n",
        "0\t2\r5\t1000\r",
    ];
    for text in texts.map(str::as_bytes).into_iter().chain([&utf16[..]]) {
        directory.write("ranges", text);
        let output =
            directory.run_corral("run --input in --lines --ranges ranges --dry-run -- cat");
        output
            .assert_output_contains("2 partitions")
            .assert_output_contains("0: records 0 to 2,")
            .assert_output_contains("1: records 5 to 1000,");
    }
}

#[test]
fn program_gets_files_and_variables_in_private_directory() {
    let directory = TestDirectory::new();
    directory.write("in.txt", format_index_lines(4));
    directory.write_script("work", r#"found=$(ls); touch litter; echo noise; echo $found $CORRAL_INDEX $CORRAL_START $CORRAL_END $(cat "$1") "$3" > "${2#--to=}""#);
    directory.run_corral("run --input in.txt --lines --parts 2 --local 1 --out out -- ./work {input} --to={output} '$HOME; `x` {a}'");
    let expected = "corral-input.txt work 0 0 2 0 1 $HOME; `x` {a}\ncorral-input.txt work 1 2 4 2 3 $HOME; `x` {a}\n";
    assert_eq!(directory.read_text("out/result"), expected);
}

#[test]
fn bundled_files_are_sent_once_and_kept_files_are_returned() {
    let directory = TestDirectory::new();
    let table = TestRecording::random(100, 10_000).encode_raw(|value| [value as u8]);
    directory.write("lib/deep/table", &table);
    directory.write("word.txt", "hello");
    directory.write_script(
        "work",
        "mkdir plots; cp word.txt plots/a; echo $CORRAL_INDEX > n.log; touch other; wc -c < lib/deep/table",
    );
    let run = directory.spawn_corral(&format!(
        "run --count 12 --file lib --file word.txt --keep '*.log' --keep plots --out out {REMOTE_ONLY} -- ./work"
    ));
    directory.wait_for_manifest();
    directory
        .spawn_command("rm -r lib word.txt work")
        .expect_exit(0);
    directory.spawn_agent("--threads 3").expect_exit(0);
    run.expect_exit(0);
    assert!(
        directory
            .read_lines("out/result")
            .iter()
            .map(|line| line.trim())
            .eq(["1000000"; 12])
    );
    assert_eq!(directory.read_text("out/kept/07/n.log"), "7\n");
    assert_eq!(directory.read_text("out/kept/11/plots/a"), "hello");
    assert!(!directory.contains("out/kept/07/other"));
    assert!(directory.read_manifest_count("bytes_sent") < table.len() as u64);
    assert_eq!(
        directory.count_entries("tmp"),
        0,
        "the agent left temporary files"
    );
}

#[test]
fn partitions_get_fresh_bundles_and_keep_only_files_they_created() {
    let directory = TestDirectory::new();
    directory.write("tables/a.txt", "1\n");
    directory.write("tables/b.txt", "");
    directory.write_script(
        "work",
        "cat tables/*; echo 2 > new; mv -f new tables/a.txt; echo 3 > tables/c; ln -s tables/c c.txt",
    );
    directory
        .run_corral("run --count 3 --local 1 --file tables --keep '**/*.txt' --out out -- ./work");
    assert_eq!(directory.read_text("out/result"), "1\n1\n1\n");
    assert_eq!(
        [
            directory.read_text("out/kept/2/tables/a.txt"),
            directory.read_text("out/kept/2/c.txt")
        ],
        ["2\n", "3\n"]
    );
    assert!(!directory.contains("out/kept/2/tables/b.txt"));
    directory
        .run_corral("run --count 1 --keep '*.png' --out none -- true")
        .assert_output_contains("no partition made a file");
}

#[test]
fn each_platform_gets_its_own_program() {
    let directory = TestDirectory::new();
    let local_platform = corral_proto::get_platform();
    directory.write_script("generic", "echo generic");
    directory.write_script("special", "echo special");
    for (platform, expected) in [
        (local_platform.as_str(), "special\n"),
        ("plan9-mips", "generic\n"),
    ] {
        directory.run_on_streaming_agents(
            "run",
            &format!("--count 1 --program-for {platform}=special --force -- ./generic"),
            1,
        );
        assert_eq!(directory.read_text("out/result"), expected);
    }
}

#[test]
fn collect_changes_mode_without_rerunning_partitions() {
    let directory = TestDirectory::new();
    directory.run_corral(
        "run --count 11 --collect files --out out -- sh -c 'echo {index} | tee -a $TEST_DIR/ran'",
    );
    assert_eq!(directory.read_text("out/parts/09"), "9\n");
    assert!(!directory.contains("out/result"));
    directory.run_corral("collect out --collect concat");
    assert_eq!(directory.read_text("out/result"), format_index_lines(11));
    assert!(!directory.contains("out/parts"));
    directory.run_corral("collect out --collect-command 'tail -n 2'");
    assert_eq!(directory.read_text("out/result"), "9\n10\n");
    directory.assert_fails(
        "collect out --collect-command false",
        1,
        "the collecting command failed",
    );
    assert_eq!(directory.read_text("out/result"), "9\n10\n");
    directory.run_corral("collect out --collect-command 'paste -d+ {files}'");
    std::fs::remove_file(directory.path("out/result")).unwrap();
    directory.run_corral("collect out");
    assert_eq!(
        directory.read_text("out/result"),
        "0+1+2+3+4+5+6+7+8+9+10\n"
    );
    assert_eq!(directory.read_lines("ran").len(), 11);
}

#[test]
#[cfg(target_os = "linux")]
fn collect_command_gets_files_up_to_argument_limit_and_is_refused_beyond_it() {
    let mut directory = TestDirectory::new();
    // A stack of 1 MiB limits the arguments to 256 KiB.
    directory.command_prefix = "sh -c 'ulimit -s 1024; exec \"$0\" \"$@\"'".to_owned();
    let long_path = vec!["d".repeat(200); 5].join("/");
    let command = "--collect-command 'cat {files}' -- echo {index}";
    directory.run_corral(&format!("run --count 300 --out {long_path} {command}"));
    let result = directory.read_text(&format!("{long_path}/result"));
    assert_eq!(result, format_index_lines(300));
    assert_eq!(directory.count_entries("tmp"), 0);

    directory.assert_fails(
        &format!("run --count 30000 --out out {command}"),
        2,
        "would expand to 30,000 paths",
    );
    assert!(!directory.contains("out"));
}

#[test]
fn invalid_options_are_rejected_before_run_starts() {
    let directory = TestDirectory::new();
    directory.write("in", format_index_lines(10));
    directory.write("plain", "echo hello");
    directory.write_script("windows", "");
    directory.write("windows", "#!/bin/sh\r\necho\r\n");
    for (name, text) in [
        ("reversed", "0,1\n\n5,3"),
        ("beyond", "a,b\n0,11"),
        ("typo", "0,1O\n1,2"),
        ("thousands", "0;1.000"),
        ("three", "0,1,000"),
    ] {
        directory.write(name, text);
    }
    for (arguments, exit_code, message) in [
        (
            "--input in --lines --ranges reversed -- cat",
            2,
            "line 3: the range 5 to 3 is reversed",
        ),
        (
            "--input in --lines --ranges beyond -- cat",
            2,
            "line 2: the range 0 to 11 goes past the end",
        ),
        (
            "--input in --record-bytes 2 --ranges beyond -- cat",
            2,
            "which has 10 records",
        ),
        (
            "--input in --lines --ranges typo -- cat",
            2,
            "line 1: \"1O\" is not a record number",
        ),
        (
            "--input in --lines --ranges thousands -- cat",
            2,
            "may or may not mean thousands",
        ),
        (
            "--input in --lines --ranges three -- cat",
            2,
            "expected a start and an end",
        ),
        (
            "--input in --record-bytes 3 --parts 2 -- cat",
            1,
            "not a whole number of 3-byte records",
        ),
        (
            "--input in --lines --window 11 -- cat",
            2,
            "longer than the input",
        ),
        (
            "--input in --lines --header-lines 10 --parts 2 -- cat",
            1,
            "no records",
        ),
        ("--input in --parts 2 -- cat", 2, "--lines"),
        ("--input in --lines -- cat", 2, "how to split"),
        (
            "--input in --lines --record-bytes 2 --parts 2 -- cat",
            2,
            "cannot be used with",
        ),
        (
            "--input in --lines --parts 2 --part-records 2 -- cat",
            2,
            "cannot be used with",
        ),
        ("--count 2 --parts 2 -- cat", 2, "cannot be used with"),
        ("--count 99999999999 -- cat", 2, "over the limit"),
        ("--count 2 -- cat {input}", 2, "no --input"),
        ("--count 2 -- ./missing", 2, "does not exist"),
        (
            "--count 2 -- no-such-program",
            2,
            "no program called no-such-program",
        ),
        ("--count 2 -- ./plain", 2, "chmod +x"),
        ("--count 2 -- ./windows", 2, "Windows line endings"),
        ("--count 2 --file missing -- cat", 1, "cannot ship"),
        (
            "--count 2 --keep ../x -- cat",
            2,
            "inside the program's working directory",
        ),
        (
            "--count 2 --collect-command no-such-program -- cat",
            2,
            "collecting command",
        ),
    ] {
        directory.assert_fails(&format!("run --out out {arguments}"), exit_code, message);
        assert!(!directory.contains("out"), "{arguments}");
    }
}

#[test]
fn shell_example_sums_a_column() {
    let directory = TestDirectory::new();
    directory.write(
        "in.csv",
        format!(
            "name,value\n{}",
            (1..=100)
                .map(|value| format!("x,{value}\n"))
                .collect::<String>()
        ),
    );
    let example = repository_root().join("examples/sum-column.sh");
    directory.run_corral(&format!(
        "run --input in.csv --lines --header-lines 1 --parts 2 --out out -- '{}' value",
        example.display()
    ));
    assert_eq!(
        directory.read_text("out/result"),
        "0,50,1275\n50,100,3775\n"
    );
}

#[test]
#[ignore = "needs Python with NumPy"]
fn python_example_agrees_with_correlate() {
    let directory = TestDirectory::new();
    directory.write(
        "in.raw",
        TestRecording::random(60, 30_123).encode_raw(|value| (value as i16).to_le_bytes()),
    );
    directory.run_corral(
        "correlate in.raw --dtype int16 --channels 60 --window 2000 --step 700 --out built-in",
    );
    let example = repository_root().join("examples/correlate.py");
    directory.run_on_streaming_agents(
        "run",
        &format!(
            "--input in.raw --record-bytes 120 --window 2000 --step 700 --parts 6 -- '{}' 60",
            example.display()
        ),
        2,
    );
    let actual = bytemuck::pod_collect_to_vec::<u8, f32>(&directory.read("out/result"));
    let expected = read_correlations(&directory, "built-in").concat();
    assert_eq!(actual.len(), expected.len());
    assert!(
        actual
            .iter()
            .zip(expected)
            .all(|(actual, expected)| (actual - expected).abs() < 1e-7)
    );
}
