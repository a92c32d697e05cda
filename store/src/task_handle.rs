//! A leased partition, shared between an agent's session and the thread that runs its task.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use corral_proto::{AccessGrant, Partition, RowRange};
use corral_system::SignalExposure;
use parking_lot::Mutex;

/// A leased partition. The coordinator may cancel the lease at any time.
pub struct TaskHandle {
    /// The task's parameters and the data that it may access.
    pub partition: Partition,
    is_cancelled: AtomicBool,
    signal_exposure: Mutex<Option<SignalExposure>>,
}

impl TaskHandle {
    /// Creates a handle that is not cancelled.
    pub fn new(partition: Partition) -> Self {
        Self {
            partition,
            is_cancelled: AtomicBool::new(false),
            signal_exposure: Mutex::new(None),
        }
    }

    /// Asks the kernel to stop at its next call to [`Self::check_cancelled`].
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Returns true after [`Self::cancel`].
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    /// Fails after [`Self::cancel`], so that a kernel can stop with `?`.
    pub fn check_cancelled(&self) -> Result<()> {
        ensure!(
            !self.is_cancelled(),
            "the lease on partition {} was cancelled",
            self.partition.id
        );
        Ok(())
    }

    /// Records that the current attempt's result comes from a child process, which a batch system's
    /// signal may have reached before it reaches the agent.
    pub fn set_signal_exposure(&self, exposure: SignalExposure) {
        *self.signal_exposure.lock() = Some(exposure);
    }

    /// Returns and clears the value of [`Self::set_signal_exposure`].
    pub fn take_signal_exposure(&self) -> Option<SignalExposure> {
        self.signal_exposure.lock().take()
    }

    /// Returns the partition's grant for `range` at the store `site`. The `input_index` of `range`
    /// is the store's handle.
    pub(crate) fn find_grant(&self, site: &str, range: RowRange) -> Option<AccessGrant> {
        let covers_range = |grant: &&AccessGrant| {
            grant.site == site && grant.range.is_some_and(|granted| granted.contains(&range))
        };
        self.partition.grants.iter().find(covers_range).cloned()
    }
}
