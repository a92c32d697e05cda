//! Lists the chunks of a dataset, for each type of chunk index.

use anyhow::Result;
use hdf5_reader::btree_v1::{BTreeV1Key, collect_btree_v1_leaves_storage};
use hdf5_reader::chunk_index::{
    ChunkEntry, collect_implicit_chunk_entries, collect_v2_chunk_entries_storage,
    single_chunk_entry,
};
use hdf5_reader::extensible_array::collect_extensible_array_chunk_entries_storage;
use hdf5_reader::fixed_array::collect_fixed_array_chunk_entries_storage;
use hdf5_reader::messages::layout::ChunkIndexing;

use super::object::Dataset;

/// Reads the index at `address`. `indexing` is `None` for a version 1 B-tree.
pub fn list_chunks(
    dataset: &Dataset,
    address: u64,
    chunk_shape: &[u32],
    indexing: Option<ChunkIndexing>,
) -> Result<Vec<ChunkEntry>> {
    let file = &dataset.file.hdf5;
    let storage = file.storage();
    // The address is undefined until a chunk has been written.
    if address >= storage.len() {
        return Ok(Vec::new());
    }
    let offset_size = file.superblock().offset_size;
    let length_size = file.superblock().length_size;
    let shape = dataset.shape();
    // The implicit and the fixed array index have every chunk that the dataset could grow to.
    let max_shape = dataset.max_dims().unwrap_or(shape);
    let axis_count = chunk_shape.len();
    let entries = match indexing {
        None => collect_btree_v1_leaves_storage(
            storage,
            address,
            offset_size,
            length_size,
            Some(axis_count as u32),
            chunk_shape,
            None,
        )?
        .into_iter()
        .filter_map(|(key, address)| convert_btree_leaf(key, address))
        .collect(),
        Some(ChunkIndexing::SingleChunk {
            filtered_size,
            filters,
        }) => vec![single_chunk_entry(
            address,
            filtered_size,
            filters,
            axis_count,
        )],
        Some(ChunkIndexing::BTreeV2) => collect_v2_chunk_entries_storage(
            storage,
            address,
            offset_size,
            length_size,
            axis_count as u32,
            chunk_shape,
            None,
        )?,
        Some(ChunkIndexing::Implicit) => collect_implicit_chunk_entries(
            address,
            max_shape,
            chunk_shape,
            dataset.raw_element_size()?,
            None,
            dataset.file.source.size(),
        )?,
        Some(ChunkIndexing::FixedArray { .. }) => collect_fixed_array_chunk_entries_storage(
            storage,
            address,
            offset_size,
            length_size,
            max_shape,
            chunk_shape,
            None,
        )?,
        Some(ChunkIndexing::ExtensibleArray { .. }) => {
            collect_extensible_array_chunk_entries_storage(
                storage,
                address,
                offset_size,
                length_size,
                shape,
                dataset.max_dims(),
                chunk_shape,
                None,
            )?
        }
    };
    Ok(entries)
}

fn convert_btree_leaf(key: BTreeV1Key, address: u64) -> Option<ChunkEntry> {
    match key {
        BTreeV1Key::RawData {
            chunk_size,
            filter_mask,
            offsets,
        } => Some(ChunkEntry {
            address,
            size: chunk_size.into(),
            filter_mask,
            offsets,
        }),
        BTreeV1Key::Group { .. } => None,
    }
}
