//! Checks the memory for what a coordinator does itself, whichever agents run the tasks.

use anyhow::{Result, ensure};
use corral_agent::describe_machine;

/// Fails unless this process can allocate `required_bytes`. `purpose` is the error's subject.
pub fn check_local_memory(purpose: &str, required_bytes: u64) -> Result<()> {
    let machine = describe_machine(None, None);
    ensure!(
        required_bytes <= machine.memory_bytes,
        "{purpose} needs {} MB of memory, and {} has {} MB",
        required_bytes.div_ceil(1_000_000),
        machine.host,
        machine.memory_bytes / 1_000_000
    );
    Ok(())
}
