//! Reads the state of other processes from Linux's `/proc`.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::signals::{EVICTION_SIGNALS, SUSPENSION_WARNING};

/// The field numbers of `/proc/PID/stat`, as in proc(5).
const STATE_FIELD: usize = 3;
const GROUP_FIELD: usize = 5;
const SESSION_FIELD: usize = 6;
const CAUGHT_SIGNALS_FIELD: usize = 34;
/// More than the longest possible `/proc/PID/stat`.
const MAX_STAT_BYTES: usize = 2048;
/// The most processes that one call of [`CaughtSignals::add_process_tree`] examines.
const MAX_TREE_PROCESSES: usize = 256;

/// The fields of `/proc/PID/stat` that are used here.
struct ProcessStat {
    group_id: u32,
    session_id: u32,
    /// Bit `n - 1` is set if the process has a handler for signal `n`.
    caught_signal_mask: u64,
}

/// Returns `None` if the process has been reaped, or if there is no `/proc`.
fn read_process_stat(pid: u32) -> Option<ProcessStat> {
    let mut buffer = [0; MAX_STAT_BYTES];
    let mut file = File::open(format!("/proc/{pid}/stat")).ok()?;
    let length = file.read(&mut buffer).ok()?;
    // The process name precedes the state. It is in parentheses, and may contain any byte.
    let name_end = buffer[..length].iter().rposition(|&byte| byte == b')')?;
    let text = str::from_utf8(&buffer[name_end + 1..length]).ok()?;
    let fields: Vec<&str> = text.split_ascii_whitespace().collect();
    let get_field = |number: usize| fields.get(number - STATE_FIELD);
    Some(ProcessStat {
        group_id: get_field(GROUP_FIELD)?.parse().ok()?,
        session_id: get_field(SESSION_FIELD)?.parse().ok()?,
        caught_signal_mask: get_field(CAUGHT_SIGNALS_FIELD)?.parse().ok()?,
    })
}

/// The signals for which some process has been seen to have a handler.
#[derive(Default)]
pub struct CaughtSignals {
    mask: u64,
}

impl CaughtSignals {
    /// Adds the handlers of `pid`, a child that has not been reaped. If they cannot be read, it is
    /// assumed to catch every signal.
    pub fn add_child(&mut self, pid: u32) {
        self.mask |= read_process_stat(pid).map_or(u64::MAX, |stat| stat.caught_signal_mask);
    }

    /// Like [`Self::add_child`], and also adds the handlers of the child's descendants.
    pub fn add_process_tree(&mut self, root_pid: u32) {
        self.add_child(root_pid);
        let mut pending_pids = list_children(root_pid);
        for _ in 0..MAX_TREE_PROCESSES {
            let Some(pid) = pending_pids.pop() else {
                break;
            };
            self.mask |= read_process_stat(pid).map_or(0, |stat| stat.caught_signal_mask);
            pending_pids.extend(list_children(pid));
        }
    }

    pub fn contains_eviction_signal(&self) -> bool {
        EVICTION_SIGNALS
            .into_iter()
            .any(|signal| self.contains_signal(signal))
    }

    pub fn contains_suspension_warning(&self) -> bool {
        self.contains_signal(SUSPENSION_WARNING)
    }

    fn contains_signal(&self, signal: c_int) -> bool {
        self.mask & (1 << (signal - 1)) != 0
    }
}

/// Lists the children of the main thread of `pid`.
fn list_children(pid: u32) -> Vec<u32> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    text.split_ascii_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect()
}

/// Lists the groups of the processes in this process's session that have the environment variable
/// `variable_name` set to `directory`, or that run in a subdirectory of it.
pub fn find_process_groups(variable_name: &str, directory: &Path) -> Vec<u32> {
    let Some(own_stat) = read_process_stat(std::process::id()) else {
        return Vec::new();
    };
    let expected_entry = [
        variable_name.as_bytes(),
        b"=",
        directory.as_os_str().as_bytes(),
    ]
    .concat();
    let canonical_directory = directory.canonicalize().unwrap_or(directory.to_owned());

    let mut group_ids = Vec::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = entry.file_name().to_string_lossy().parse().ok();
        let Some(stat) = pid.and_then(read_process_stat) else {
            continue;
        };
        // The group of the session's leader is the user's shell or the batch job's script.
        if stat.session_id != own_stat.session_id || stat.group_id == stat.session_id {
            continue;
        }
        let environment = fs::read(entry.path().join("environ")).unwrap_or_default();
        let has_variable = environment
            .split(|&byte| byte == 0)
            .any(|variable| variable == expected_entry);
        let runs_in_directory = fs::read_link(entry.path().join("cwd")).is_ok_and(|path| {
            path != canonical_directory && path.starts_with(&canonical_directory)
        });
        if has_variable || runs_in_directory {
            group_ids.push(stat.group_id);
        }
    }
    group_ids
}
