//! Reusable per-thread buffers. Allocating a buffer for each read would cost as much as the read.

use std::cell::RefCell;

thread_local! {
    static FREE_BUFFERS: RefCell<Vec<Vec<u8>>> = RefCell::default();
}

/// Calls `operation` with a buffer whose length and contents are unspecified. Calls may nest.
pub fn with_scratch<T>(operation: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let mut buffer = FREE_BUFFERS.with_borrow_mut(Vec::pop).unwrap_or_default();
    let result = operation(&mut buffer);
    FREE_BUFFERS.with_borrow_mut(|buffers| buffers.push(buffer));
    result
}

/// Returns the first `length` bytes of `buffer`, which grows if it is shorter.
pub fn reserve_prefix(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    buffer.resize(buffer.len().max(length), 0);
    &mut buffer[..length]
}
