//! The name of a dataset or a staged file at a store.

use std::ops::Range;

use corral_proto::{AccessGrant, DeltaLayout, ReadRequest, RowRange};
use serde::{Deserialize, Serialize};

/// Identifies a dataset or a staged file in a session on a store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoteHandle {
    /// The name of the store's site.
    pub site: String,
    /// The number that the coordinator assigned when it opened the dataset or file.
    pub handle: u32,
    /// The selected columns, or `None` for all columns.
    pub columns: Option<Range<usize>>,
}

impl RemoteHandle {
    pub(crate) fn new(site: &str, handle: u32) -> Self {
        Self {
            site: site.to_owned(),
            handle,
            columns: None,
        }
    }

    /// Narrows the selection. `columns` is relative to the current selection.
    pub(crate) fn select_columns(&self, columns: Range<usize>) -> Self {
        let offset = self.columns.as_ref().map_or(0, |selected| selected.start);
        Self {
            columns: Some(offset + columns.start..offset + columns.end),
            ..self.clone()
        }
    }

    pub(crate) fn create_read_request(
        &self,
        rows: Range<u64>,
        grant: Option<AccessGrant>,
        delta_layout: Option<DeltaLayout>,
    ) -> ReadRequest {
        let columns = match &self.columns {
            Some(columns) => vec![columns.start as u32, columns.end as u32],
            None => Vec::new(),
        };
        ReadRequest {
            range: Some(RowRange::new(self.handle, rows)),
            grant,
            columns,
            delta_layout,
            ..ReadRequest::default()
        }
    }
}
