//! A store stays inside its root while entries there are replaced by symbolic links.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corral_dataset::FileSystem;
use corral_store::{StagedFileOperation, StagedFileSpec, StoreRegistry};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::harness::TestDirectory;

const ATTEMPT_COUNT: usize = 1000;
/// Bounds the exchanging thread if the test fails before it can stop it.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(60);

fn connect_to_store(directory: &TestDirectory) -> StoreRegistry {
    StoreRegistry::new(&[directory.path("a.store.json")]).unwrap()
}

/// Calls `attempt` repeatedly, while `entry` alternates between itself and a link to `target`.
fn repeat_during_exchange(
    directory: &TestDirectory,
    entry: &str,
    target: &str,
    mut attempt: impl FnMut(),
) {
    let entry_path = directory.path(entry);
    let link_path = entry_path.with_added_extension("link");
    symlink(target, &link_path).unwrap();
    let is_finished = AtomicBool::new(false);
    let deadline = Instant::now() + EXCHANGE_TIMEOUT;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_finished.load(Ordering::Relaxed) && Instant::now() < deadline {
                for _ in 0..2 {
                    renameat_with(CWD, &entry_path, CWD, &link_path, RenameFlags::EXCHANGE)
                        .unwrap();
                }
            }
        });
        for _ in 0..ATTEMPT_COUNT {
            attempt();
        }
        is_finished.store(true, Ordering::Relaxed);
    });
    fs::remove_file(link_path).unwrap();
}

#[test]
fn racing_link_reveals_no_outside_file_and_no_secret() {
    let directory = TestDirectory::new();
    directory.write("a/data/file", "served");
    directory.write("a/data/access.json", "a run's secret");
    directory.write("outside/file", "not served");
    directory.write("outside/other", "");
    let _store = directory.spawn_store("a", "");
    let stores = connect_to_store(&directory);
    for (entry, target) in [
        ("a/data/file", "../../outside/file"),
        ("a/data/file", "access.json"),
        ("a/data", "../outside"),
    ] {
        repeat_during_exchange(&directory, entry, target, || {
            if let Ok(file) = stores.open("a:/data/file".as_ref()) {
                assert_eq!(file.size(), 6, "{entry} -> {target}");
            }
            if let Ok(Some(names)) = stores.list_directory("a:/data".as_ref()) {
                assert!(!names.contains(&"other".to_owned()), "{entry} -> {target}");
            }
        });
    }
    symlink(directory.path("a/data/file"), directory.path("a/absolute")).unwrap();
    let file = stores.open("a:/absolute".as_ref()).unwrap();
    assert_eq!(file.read_text().unwrap(), "served");
}

#[test]
fn link_created_after_a_staged_file_is_opened_redirects_no_write() {
    let directory = TestDirectory::new();
    fs::create_dir_all(directory.path("a/data")).unwrap();
    fs::create_dir(directory.path("outside")).unwrap();
    let _store = directory.spawn_store("a", "--writable");
    let stores = connect_to_store(&directory);
    let spec = StagedFileSpec {
        path: "a:/data/new".into(),
        size_bytes: 4,
        mode: 0o644,
        tag: 1,
    };
    let file = stores.open_staged_file(spec).unwrap();
    fs::remove_dir(directory.path("a/data")).unwrap();
    symlink("../outside", directory.path("a/data")).unwrap();

    let error = file
        .apply_operation(StagedFileOperation::Create)
        .unwrap_err();
    assert!(
        error.to_string().contains("cannot write a:/data/new"),
        "{error}"
    );
    assert_eq!(directory.count_entries("outside"), 0);
}
