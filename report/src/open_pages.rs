//! Tracks the browser tabs that show the live page, so that each receives the run's final status.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// A page that has sent no request for this long is assumed to be closed. A browser may run a
/// background tab's timers only once a minute.
const PAGE_TIMEOUT: Duration = Duration::from_secs(90);

/// The time of each open page's last request, by the id that the page chose.
#[derive(Default)]
pub struct OpenPages {
    request_times: Mutex<HashMap<String, Instant>>,
    page_closed: Condvar,
}

impl OpenPages {
    /// Returns whether the page had made a request before.
    pub fn record_request(&self, page_id: &str) -> bool {
        let mut request_times = self.request_times.lock();
        request_times
            .insert(page_id.to_owned(), Instant::now())
            .is_some()
    }

    pub fn close_page(&self, page_id: &str) {
        self.request_times.lock().remove(page_id);
        self.page_closed.notify_all();
    }

    /// Waits up to `timeout` until every page is closed.
    pub fn wait_until_closed(&self, timeout: Duration) {
        let mut request_times = self.request_times.lock();
        request_times.retain(|_, time| time.elapsed() < PAGE_TIMEOUT);
        self.page_closed
            .wait_while_for(&mut request_times, |times| !times.is_empty(), timeout);
    }
}
