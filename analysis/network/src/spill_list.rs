//! Lists that move to a temporary file when they are large. The number of edges that a threshold
//! gives is unknown until they are found, so the memory of a network must not depend on it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

/// The memory that one list may use by default.
pub const MAX_LIST_BYTES: usize = 96 << 20;
/// A list is iterated in chunks of this many items.
const CHUNK_LENGTH: usize = 4096;

/// What the computations on one network need from their caller.
///
/// An I/O error stops them as cancellation does, and [`Self::into_result`] then returns it.
pub struct Workspace<'a> {
    /// A list that would exceed this size moves to a temporary file.
    pub max_list_bytes: usize,
    create_file: &'a dyn Fn() -> io::Result<File>,
    is_cancelled: &'a dyn Fn() -> bool,
    error: OnceCell<io::Error>,
}

impl<'a> Workspace<'a> {
    /// `create_file` must return an empty temporary file. `is_cancelled` is polled frequently. Once
    /// it returns true, a computation returns soon, and its result must be discarded.
    pub fn new(
        create_file: &'a dyn Fn() -> io::Result<File>,
        is_cancelled: &'a dyn Fn() -> bool,
    ) -> Self {
        Self {
            max_list_bytes: MAX_LIST_BYTES,
            create_file,
            is_cancelled,
            error: OnceCell::new(),
        }
    }

    /// Returns the first error of a temporary file. If there is one, all results must be discarded.
    pub fn into_result(self) -> io::Result<()> {
        self.error.into_inner().map_or(Ok(()), Err)
    }

    pub(crate) fn should_continue(&self) -> bool {
        self.error.get().is_none() && !(self.is_cancelled)()
    }

    /// Returns how many items of type `T` a list keeps in memory.
    pub(crate) fn count_max_items<T>(&self) -> usize {
        self.max_list_bytes / size_of::<T>()
    }

    /// Returns `None` if `operation` fails, or an earlier one has.
    fn run_io<T>(&self, operation: impl FnOnce() -> io::Result<T>) -> Option<T> {
        if self.error.get().is_some() {
            return None;
        }
        operation().map_err(|error| self.error.set(error)).ok()
    }
}

/// An append-only list. After an I/O error in its workspace, a list in a file reads as empty.
pub struct SpillList<'a, T: Pod> {
    workspace: &'a Workspace<'a>,
    storage: Storage<'a, T>,
    length: usize,
}

enum Storage<'a, T: Pod> {
    Memory(Cow<'a, [T]>),
    /// `None` if the file could not be created.
    File(Option<File>),
}

impl<'a, T: Pod> SpillList<'a, T> {
    /// Wraps `items`, which stay in memory whatever their size.
    pub fn from_items(items: impl Into<Cow<'a, [T]>>, workspace: &'a Workspace<'a>) -> Self {
        let items = items.into();
        Self {
            workspace,
            length: items.len(),
            storage: Storage::Memory(items),
        }
    }

    pub(crate) fn new(workspace: &'a Workspace<'a>) -> Self {
        Self::from_items(Vec::new(), workspace)
    }

    /// Creates an empty list that is in a file from the start.
    pub(crate) fn new_in_file(workspace: &'a Workspace<'a>) -> Self {
        Self {
            workspace,
            storage: Storage::File(workspace.run_io(workspace.create_file)),
            length: 0,
        }
    }

    pub(crate) fn workspace(&self) -> &'a Workspace<'a> {
        self.workspace
    }

    /// Returns the number of items.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Returns whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub(crate) fn append_items(&mut self, items: &[T]) {
        let max_length = self.workspace.count_max_items::<T>();
        let new_length = self.length + items.len();
        if let Storage::Memory(stored) = &self.storage
            && new_length > max_length
        {
            let mut spilled = Self::new_in_file(self.workspace);
            spilled.append_items(stored);
            *self = spilled;
        }
        match &mut self.storage {
            Storage::Memory(stored) => {
                let stored = stored.to_mut();
                reserve_up_to(stored, items.len(), max_length);
                stored.extend_from_slice(items);
            }
            Storage::File(Some(file)) => {
                self.workspace.run_io(|| {
                    file.seek(SeekFrom::End(0))?;
                    file.write_all(cast_slice(items))
                });
            }
            Storage::File(None) => {}
        }
        self.length = new_length;
    }

    #[inline(always)]
    pub(crate) fn read_range(&self, range: Range<usize>) -> Cow<'_, [T]> {
        match &self.storage {
            Storage::Memory(items) => Cow::Borrowed(&items[range]),
            Storage::File(Some(file)) => Cow::Owned(self.read_from_file(file, range)),
            Storage::File(None) => Cow::Borrowed(&[]),
        }
    }

    fn read_from_file(&self, mut file: &File, range: Range<usize>) -> Vec<T> {
        let items = self.workspace.run_io(|| {
            let mut items = bytemuck::zeroed_vec(range.len());
            file.seek(SeekFrom::Start((range.start * size_of::<T>()) as u64))?;
            file.read_exact(cast_slice_mut(&mut items))?;
            Ok(items)
        });
        items.unwrap_or_default()
    }

    /// Yields all items, in consecutive chunks.
    #[inline(always)]
    pub fn iter_chunks(&self) -> impl DoubleEndedIterator<Item = Cow<'_, [T]>> {
        (0..self.length)
            .step_by(CHUNK_LENGTH)
            .map(|start| self.read_range(start..self.length.min(start + CHUNK_LENGTH)))
    }
}

/// Like [`Vec::reserve`], but the capacity does not grow beyond `max_length` unless it must.
#[inline(always)]
pub(crate) fn reserve_up_to<T>(items: &mut Vec<T>, additional_count: usize, max_length: usize) {
    if items.len() + additional_count > items.capacity() {
        let growth = items.len().min(max_length.saturating_sub(items.len()));
        items.reserve_exact(growth.max(additional_count));
    }
}
