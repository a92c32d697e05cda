//! Lists the links of a group. `hdf5_reader` lists only the members that it can open: it omits a
//! link to another file, and fails if one member is a virtual dataset.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use hdf5_reader::Hdf5File;
use hdf5_reader::btree_v1::collect_btree_v1_leaves_storage;
use hdf5_reader::btree_v2::{BTreeV2Header, BTreeV2Record, collect_btree_v2_records_storage};
use hdf5_reader::fractal_heap::{FractalHeap, FractalHeapDirectBlockCache};
use hdf5_reader::io::Cursor;
use hdf5_reader::local_heap::LocalHeap;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::link::{self, LinkTarget};
use hdf5_reader::messages::link_info::LinkInfoMessage;
use hdf5_reader::messages::symbol_table_msg::SymbolTableMessage;
use hdf5_reader::symbol_table::SymbolTableNode;

/// The signature, the version and the entry count of a symbol table node.
const NODE_HEADER_BYTES: usize = 8;
/// The size of a symbol table entry without its two addresses.
const ENTRY_FIXED_BYTES: usize = 24;
const SOFT_LINK_CACHE_TYPE: u32 = 2;

/// The targets of a group's links, by name.
pub type Links = BTreeMap<String, LinkTarget>;

/// Reads the links of the group whose header is at `address`.
pub fn read_links(file: &Hdf5File, address: u64) -> Result<Links> {
    let offset_size = file.superblock().offset_size;
    let mut links = Links::new();
    for message in &file.get_or_parse_header(address)?.messages {
        match message {
            HdfMessage::Link(link) => {
                links.insert(link.name.clone(), link.target.clone());
            }
            HdfMessage::LinkInfo(info)
                if !Cursor::is_undefined_offset(info.fractal_heap_address, offset_size) =>
            {
                read_dense_links(file, info, &mut links)?;
            }
            HdfMessage::SymbolTable(table) => read_symbol_table(file, table, &mut links)?,
            _ => {}
        }
    }
    Ok(links)
}

/// A group with many links stores them in a fractal heap, which a B-tree indexes.
fn read_dense_links(file: &Hdf5File, info: &LinkInfoMessage, links: &mut Links) -> Result<()> {
    let storage = file.storage();
    let offset_size = file.superblock().offset_size;
    let length_size = file.superblock().length_size;
    let heap_address = info.fractal_heap_address;
    let heap = FractalHeap::parse_at_storage(storage, heap_address, offset_size, length_size)?;
    let tree_address = info.btree_name_index_address;
    let tree = BTreeV2Header::parse_at_storage(storage, tree_address, offset_size, length_size)?;
    let records =
        collect_btree_v2_records_storage(storage, &tree, offset_size, length_size, None, &[], None);
    let mut cache = FractalHeapDirectBlockCache::default();
    for record in records? {
        if let BTreeV2Record::LinkNameHash { heap_id: id, .. } = record {
            let bytes =
                heap.get_object_storage_cached(&id, storage, offset_size, length_size, &mut cache)?;
            let mut cursor = Cursor::new(&bytes);
            let link = link::parse(&mut cursor, offset_size, length_size, bytes.len())?;
            links.insert(link.name, link.target);
        }
    }
    Ok(())
}

/// A group in the earliest format has a B-tree of entries, whose strings are in a local heap.
fn read_symbol_table(file: &Hdf5File, table: &SymbolTableMessage, links: &mut Links) -> Result<()> {
    let storage = file.storage();
    let offset_size = file.superblock().offset_size;
    let length_size = file.superblock().length_size;
    let heap = LocalHeap::parse_at_storage(storage, table.heap_address, offset_size, length_size)?;
    let strings = storage.read_range(heap.data_segment_address, heap.data_segment_size as usize)?;
    let read_string = |offset: u64| -> Result<String> {
        let bytes = strings.get(offset as usize..);
        let bytes = bytes.with_context(|| format!("a link has the invalid offset {offset}"))?;
        Ok(Cursor::new(bytes).read_null_terminated_string()?)
    };
    let root = table.btree_address;
    let nodes =
        collect_btree_v1_leaves_storage(storage, root, offset_size, length_size, None, &[], None)?;
    for (_, address) in nodes {
        let header = storage.read_range(address, NODE_HEADER_BYTES)?;
        let entry_count = usize::from(u16::from_le_bytes([header[6], header[7]]));
        let entry_bytes = 2 * usize::from(offset_size) + ENTRY_FIXED_BYTES;
        let bytes = storage.read_range(address, NODE_HEADER_BYTES + entry_count * entry_bytes)?;
        let node = SymbolTableNode::parse(&mut Cursor::new(&bytes), offset_size, length_size)?;
        for entry in node.entries {
            let target = if entry.cache_type == SOFT_LINK_CACHE_TYPE {
                let path = read_string(Cursor::new(&entry.scratch).read_u32_le()?.into())?;
                LinkTarget::Soft { path }
            } else {
                let address = entry.object_header_address;
                LinkTarget::Hard { address }
            };
            links.insert(read_string(entry.link_name_offset)?, target);
        }
    }
    Ok(())
}
