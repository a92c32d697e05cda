//! The limits on this process's memory, beyond which it is killed or its allocations fail, and the
//! settings of its allocator.

use std::fs;
use std::path::Path;
use std::sync::Once;

use rustix::process::{Resource, getrlimit};

/// The address space to allow for the stacks of the threads that are not workers.
const THREAD_STACK_BYTES: u64 = 32 << 20;

/// The names with which one version of cgroups describes a group's memory.
struct CgroupLayout {
    /// The hierarchy's mount point, relative to that of all cgroups.
    directory: &'static str,
    limit_file: &'static str,
    /// The key in `memory.stat` for the memory that the kernel cannot reclaim.
    usage_key: &'static str,
}

const CGROUP_V1: CgroupLayout = CgroupLayout {
    directory: "memory",
    limit_file: "memory.limit_in_bytes",
    usage_key: "total_rss",
};
const CGROUP_V2: CgroupLayout = CgroupLayout {
    directory: "",
    limit_file: "memory.max",
    usage_key: "anon",
};

/// Returns how many more bytes this process can allocate within the limits of its cgroups and of its
/// address space (`ulimit -v`). Returns `None` if it has no limit.
pub fn measure_memory_headroom() -> Option<u64> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_else(|_| "0::/".to_owned());
    let cgroup_bytes = measure_cgroup_headroom(&memberships, Path::new("/sys/fs/cgroup"));
    [cgroup_bytes, measure_address_space_headroom()]
        .into_iter()
        .flatten()
        .min()
}

/// Returns the least headroom of the groups in `memberships` and of their ancestors. A container
/// may see only some of those, and a group need not have a limit file.
fn measure_cgroup_headroom(memberships: &str, mount_point: &Path) -> Option<u64> {
    let mut headrooms = Vec::new();
    for line in memberships.lines() {
        let (layout, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (CGROUP_V2, group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                (CGROUP_V1, group)
            }
            _ => continue,
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            let directory = mount_point.join(layout.directory).join(ancestor);
            headrooms.extend(measure_group_headroom(&directory, &layout));
        }
    }
    headrooms.into_iter().min()
}

fn measure_group_headroom(directory: &Path, layout: &CgroupLayout) -> Option<u64> {
    let limit_text = fs::read_to_string(directory.join(layout.limit_file)).ok()?;
    let limit_bytes: u64 = limit_text.trim().parse().ok()?;
    let used_bytes = read_counter(&directory.join("memory.stat"), layout.usage_key);
    Some(limit_bytes.saturating_sub(used_bytes.unwrap_or(0)))
}

fn measure_address_space_headroom() -> Option<u64> {
    let limit_bytes = getrlimit(Resource::As).current?;
    let used_kibibytes = read_counter(Path::new("/proc/self/status"), "VmSize:").unwrap_or(0);
    Some(limit_bytes.saturating_sub(1024 * used_kibibytes + THREAD_STACK_BYTES))
}

/// Reads the number that follows `key` at the start of a line.
fn read_counter(path: &Path, key: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|&word| word == key)?;
        words.next()?.parse().ok()
    })
}

/// If the address space is limited, stops glibc from reserving 64 MiB of it for each thread that
/// allocates. Call it before starting any thread.
#[allow(unsafe_code)]
pub fn limit_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    if getrlimit(Resource::As).current.is_some() {
        // SAFETY: `mallopt` takes no pointer, and sets the parameter under the allocator's lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

/// Stops glibc from returning the buffers of network packets to the system, after which every page
/// of the next packet would fault.
///
/// Once a block has been freed, glibc keeps up to twice its size of free memory in each heap.
/// Setting that threshold with `mallopt` would stop it from adapting to larger blocks.
pub fn retain_freed_memory() {
    const BLOCK_BYTES: usize = 4 << 20;
    static ONCE: Once = Once::new();
    ONCE.call_once(|| drop(std::hint::black_box(Vec::<u8>::with_capacity(BLOCK_BYTES))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroup_headroom_is_the_least_of_the_group_and_its_ancestors() {
        let mount_point = tempfile::tempdir().unwrap();
        for (name, contents) in [
            ("slice/memory.max", "1000\n"),
            ("slice/memory.stat", "anon_thp 7\nanon 300\nfile 600\n"),
            ("slice/job/memory.max", "900\n"),
            ("slice/job/step/memory.max", "max\n"),
            ("slice/small/memory.max", "200\n"),
            ("memory/memory.limit_in_bytes", "5000\n"),
            ("memory/job/memory.limit_in_bytes", "500\n"),
            ("memory/job/memory.stat", "rss 1\ntotal_rss 100\n"),
        ] {
            let path = mount_point.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        for (memberships, expected) in [
            ("0::/", None),
            ("0::/slice/job/step/task", Some(700)),
            ("0::/slice/small", Some(200)),
            ("5:cpu:/slice\n4:blkio,memory:/job\n0::/", Some(400)),
            ("4:memory:/outside/container", Some(5000)),
        ] {
            let headroom = measure_cgroup_headroom(memberships, mount_point.path());
            assert_eq!(headroom, expected, "{memberships}");
        }
    }
}
