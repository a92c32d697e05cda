//! Kills the coordinator of every job at each file-system step of starting, publishing and resuming.
//!
//! strace lists the steps of an undisturbed command, and then sends SIGKILL on entry to one of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::harness::{TestDirectory, repository_root, wait_until};

const SEED: u64 = 17;
const MAX_KILL_ATTEMPTS: usize = 5;
/// Every job writes only below `trial`.
const JOBS: [&str; 11] = [
    "correlate inputs/study/a.npy --window 200 --threshold 0.3",
    "correlate inputs/study --window 400",
    "correlate inputs/spikes.csv --measure sttc --dt 10ms,25ms",
    "networks inputs/matrices --density 0.5",
    "fmri inputs/bold.nii --smooth 4 --clusters 2",
    "stack inputs/shots --velocity 2000",
    "migrate inputs/shots --velocity inputs/model.npy --spacing 10 --pre-stack --bands 2",
    "run --input inputs/spikes.csv --lines --parts 2 -- cat",
    "run --count 2 --collect files --keep a.txt -- sh -c 'echo {index} | tee a.txt'",
    "copy inputs/study/a.npy trial/copy --stripes 3 --block 1000",
    "copy inputs/../../../recordings/brainvision.vhdr trial/copy.vhdr --stripes 2 --block 1000",
];
const RUN_FLAGS: &str = "--out trial/out --local 1 --listen 127.0.0.1:0";
const RESUME_COMMAND: &str = "resume trial/out";
/// The system calls that change a directory or a file's size, or that follow the writing of a file.
const STEP_CALLS: &str = "/^(openat|mkdir|rmdir|rename|link|unlink|ftruncate|f(data)?sync|syncfs)";

/// One system call of the coordinator's main thread.
#[derive(Clone, Debug)]
struct Step {
    call_name: String,
    /// Counts the calls with this name, from 1.
    call_number: usize,
}

/// The contents of each file below `trial`, by relative path.
type Snapshot = BTreeMap<String, Vec<u8>>;

struct KillTest {
    directory: TestDirectory,
    command: String,
    generator: SmallRng,
}

impl KillTest {
    fn new(job: &str) -> Self {
        let directory = TestDirectory::new();
        let inputs = repository_root().join("tests/released/1/inputs");
        std::os::unix::fs::symlink(inputs, directory.path("inputs")).unwrap();
        Self {
            directory,
            command: job.replacen(' ', &format!(" {RUN_FLAGS} "), 1),
            generator: SmallRng::seed_from_u64(SEED),
        }
    }

    /// Kills a new run at each step, and then the command that continues it at a random step.
    fn check_new_run(&mut self) -> Snapshot {
        let steps = self.list_steps(&self.command);
        let expected = self.take_snapshot();
        let expected_journal_bytes = self.directory.read("trial/out/.corral/journal").len();
        for (step_index, step) in steps.iter().enumerate() {
            self.kill_new_run_at(step_index, step);
            let has_manifest = self.directory.contains("trial/out/run.json");
            let command = if has_manifest && self.generator.random() {
                RESUME_COMMAND
            } else {
                &self.command
            };
            let second_step = &steps[self.generator.random_range(0..steps.len())];
            if self.kill_at(command, second_step) && !self.is_finished_copy() {
                self.directory.run_corral(command);
            }
            let history = format!("{step:?} and {second_step:?} of `{command}`");
            self.assert_snapshot(&expected, &history);
            let journal_bytes = self.directory.read("trial/out/.corral/journal").len();
            assert!(
                journal_bytes <= expected_journal_bytes,
                "`{}` computed a partition twice after {history}",
                self.command
            );
        }
        expected
    }

    /// Kills a new run at `step`, which is the one at `step_index`.
    ///
    /// A slow run measures the machine's memory again, which shifts the numbers of later `openat`
    /// calls. So a step that is not reached is listed again.
    fn kill_new_run_at(&self, step_index: usize, step: &Step) {
        let remove_trial = || fs::remove_dir_all(self.directory.path("trial")).unwrap();
        let mut step = step.clone();
        for _ in 0..MAX_KILL_ATTEMPTS {
            remove_trial();
            if self.kill_at(&self.command, &step) {
                return;
            }
            remove_trial();
            step = self.list_steps(&self.command).swap_remove(step_index);
        }
        panic!("`{}` does not reach {step:?}", self.command);
    }

    /// Kills `command`, which publishes the results of the finished run again, at each step.
    fn check_finished_run(&self, command: &str, expected: &Snapshot) {
        for step in self.list_steps(command) {
            if self.kill_at(command, &step) {
                // Until the new results are complete, the previous ones must be in place.
                if !self.directory.contains("trial/out/.corral/pending.json") {
                    let actual = self.take_snapshot();
                    for (name, contents) in expected {
                        let is_result = !name.ends_with("run.json") && !name.contains(".corral");
                        let is_kept = !is_result || actual.get(name) == Some(contents);
                        assert!(is_kept, "`{}` lost {name} at {step:?}", self.command);
                    }
                }
                self.directory.run_corral(RESUME_COMMAND);
            }
            self.assert_snapshot(expected, &format!("{step:?} of `{command}`"));
        }
    }

    /// Repeating a finished copy is an error, because a copy never replaces a file.
    fn is_finished_copy(&self) -> bool {
        let manifest_name = "trial/out/run.json";
        self.command.starts_with("copy")
            && self.directory.contains(manifest_name)
            && self.directory.read_json(manifest_name)["state"] == "done"
    }

    /// Runs `command` undisturbed, and lists its calls that succeed and do more than read.
    fn list_steps(&self, command: &str) -> Vec<Step> {
        self.directory
            .spawn_command(&format!(
                "strace -o trace -e 'trace={STEP_CALLS}' corral {command}"
            ))
            .expect_exit(0);
        let mut call_counts = HashMap::new();
        let mut steps = Vec::new();
        for line in self.directory.read_lines("trace") {
            let Some((call_name, arguments)) = line.split_once('(') else {
                continue;
            };
            let call_count = call_counts.entry(call_name.to_owned()).or_insert(0);
            *call_count += 1;
            let is_read = call_name == "openat" && !arguments.contains("O_CREAT");
            if !is_read && !arguments.contains(" = -1 ") && !call_name.starts_with("---") {
                steps.push(Step {
                    call_name: call_name.to_owned(),
                    call_number: *call_count,
                });
            }
        }
        assert!(
            steps
                .iter()
                .any(|step| step.call_name.starts_with("rename"))
        );
        steps
    }

    /// Returns whether `command` reached `step` and was killed. Otherwise it must succeed.
    fn kill_at(&self, command: &str, step: &Step) -> bool {
        let Step {
            call_name,
            call_number,
        } = step;
        let mut process = self.directory.spawn_command(&format!(
            "strace -o trace -e trace={call_name} \
             -e inject={call_name}:signal=KILL:when={call_number} corral {command}"
        ));
        wait_until("the traced command ends", || process.has_exited());
        let is_killed = self
            .directory
            .read_text("trace")
            .contains("killed by SIGKILL");
        if !is_killed {
            process.expect_exit(0);
        }
        is_killed
    }

    fn take_snapshot(&self) -> Snapshot {
        let root = self.directory.path("trial");
        let mut snapshot = Snapshot::new();
        for entry in WalkDir::new(&root) {
            let path = entry.unwrap().into_path();
            let name = path.strip_prefix(&root).unwrap().display().to_string();
            // Of the hidden files, only the names are reproducible.
            let is_hidden = name.contains(".corral/") || name.contains(".corral-");
            let contents = if path.is_dir() || is_hidden {
                Vec::new()
            } else {
                remove_variable_keys(&name, fs::read(path).unwrap())
            };
            snapshot.insert(name, contents);
        }
        snapshot
    }

    #[track_caller]
    fn assert_snapshot(&self, expected: &Snapshot, history: &str) {
        let actual = self.take_snapshot();
        for name in actual.keys().chain(expected.keys()) {
            assert!(
                actual.get(name) == expected.get(name),
                "`{}` has another {name} after being killed at {history}",
                self.command
            );
        }
    }
}

/// Reduces a manifest to the keys that depend neither on timing nor on inode numbers.
fn remove_variable_keys(name: &str, contents: Vec<u8>) -> Vec<u8> {
    let Ok(mut manifest @ Value::Object(_)) = serde_json::from_slice(&contents) else {
        return contents;
    };
    if name.ends_with("run.json") {
        // A study lists the results of its finished recordings under the second key.
        let results: BTreeSet<&str> = ["results", "earlier_results"]
            .iter()
            .flat_map(|&key| manifest[key].as_array().into_iter().flatten())
            .filter_map(Value::as_str)
            .collect();
        manifest = json!([manifest["state"], manifest["checksums"], results]);
    } else if let Some(stripes) = manifest["stripes"].as_array_mut() {
        for stripe in stripes {
            assert!(stripe["seal"].take().is_string());
        }
    }
    manifest.to_string().into_bytes()
}

#[test]
#[ignore = "needs strace"]
fn every_job_killed_at_each_file_system_step_gives_the_undisturbed_files() {
    std::thread::scope(|scope| {
        for job in JOBS {
            scope.spawn(move || {
                let mut test = KillTest::new(job);
                let expected = test.check_new_run();
                // A finished copy is never resumed, and a finished study has no partitions.
                if job.starts_with("correlate inputs/study ") {
                    test.check_finished_run(RESUME_COMMAND, &expected);
                } else if !job.starts_with("copy") {
                    test.check_finished_run("rerun trial/out 0", &expected);
                }
            });
        }
    });
}

#[test]
#[ignore = "needs strace"]
fn study_killed_at_each_step_of_adding_a_recording_keeps_its_partitions() {
    let flags = "--window 400 --threshold 0.3 --no-matrices";
    let test = KillTest::new(&format!("correlate inputs/study {flags}"));
    let directory = &test.directory;
    let steps = test.list_steps(&test.command);
    let has_commits_after = |step: &Step| {
        // The first step is the one that creates the directory.
        _ = fs::remove_dir_all(directory.path("trial"));
        test.kill_at(&test.command, step);
        let journal = directory.path("trial/out/.corral/journal").metadata();
        journal.is_ok_and(|metadata| metadata.len() > 0)
    };
    assert!(steps.iter().any(has_commits_after));
    directory.spawn_command("cp -a trial saved").expect_exit(0);

    // The new recording comes first, so every partition gets another id.
    directory.write("new.npy", directory.read("inputs/study/b.npy"));
    let command = format!("correlate new.npy {flags} {RUN_FLAGS}");
    let count_computed_partitions = || {
        let manifest = directory.read_json("trial/out/run.json");
        manifest["agents"][0]["partitions_done"].as_u64()
    };
    let steps = test.list_steps(&command);
    let expected = test.take_snapshot();
    let max_count = count_computed_partitions();
    let total = directory.read_json("trial/out/run.json")["partitions"]["total"].as_u64();
    assert!(max_count < total);
    for step in &steps {
        fs::remove_dir_all(directory.path("trial")).unwrap();
        directory.spawn_command("cp -a saved trial").expect_exit(0);
        if test.kill_at(&command, step) {
            directory.run_corral(&command);
        }
        test.assert_snapshot(&expected, &format!("{step:?} of `{command}`"));
        assert!(count_computed_partitions() <= max_count, "{step:?}");
    }
}
