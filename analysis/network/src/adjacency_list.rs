//! A weighted undirected graph in compressed sparse row form.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::spill_list::{SpillList, Workspace};

/// The size of the two entries of one edge.
pub const ADJACENCY_BYTES_PER_EDGE: u64 = 2 * size_of::<Entry>() as u64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
struct Entry {
    neighbour: u32,
    weight: f64,
}

/// Each node's neighbours, with the weights of the edges to them.
pub struct AdjacencyList<'a> {
    /// The entries of `node` are at `starts[node]..starts[node + 1]`.
    starts: Vec<usize>,
    entries: SpillList<'a, Entry>,
}

/// The entries of one node.
pub struct Neighbours<'a>(Cow<'a, [Entry]>);

impl Neighbours<'_> {
    /// Yields each neighbour, with the weight of the edge to it.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (usize, f64)> {
        let entries = self.0.iter();
        entries.map(|entry| (entry.neighbour as usize, entry.weight))
    }
}

impl<'a> AdjacencyList<'a> {
    /// Builds the list of `edges`, whose nodes have `degrees`. If the edges are sorted, so are each
    /// node's neighbours.
    pub fn new<T: Pod>(
        degrees: &[u32],
        edges: &SpillList<'a, T>,
        get_endpoints: impl Fn(&T) -> [u32; 2],
        get_weight: impl Fn(&T) -> f64,
    ) -> Self {
        let workspace = edges.workspace();
        let mut starts = vec![0; degrees.len() + 1];
        for (node, &degree) in degrees.iter().enumerate() {
            starts[node + 1] = starts[node] + degree as usize;
        }
        let collect_entries = |nodes: Range<usize>| {
            let first_entry = starts[nodes.start];
            let mut entries: Vec<Entry> = bytemuck::zeroed_vec(starts[nodes.end] - first_entry);
            let mut cursors = starts.clone();
            for chunk in edges
                .iter_chunks()
                .take_while(|_| workspace.should_continue())
            {
                for edge in chunk.iter() {
                    let [a, b] = get_endpoints(edge);
                    if !nodes.contains(&(a as usize)) && !nodes.contains(&(b as usize)) {
                        continue;
                    }
                    let weight = get_weight(edge);
                    for (node, neighbour) in [(a as usize, b), (b as usize, a)] {
                        if nodes.contains(&node) {
                            entries[cursors[node] - first_entry] = Entry { neighbour, weight };
                            cursors[node] += 1;
                        }
                    }
                }
            }
            entries
        };

        let max_entry_count = workspace.count_max_items::<Entry>();
        if starts[degrees.len()] <= max_entry_count {
            let entries = SpillList::from_items(collect_entries(0..degrees.len()), workspace);
            return Self { starts, entries };
        }
        // Each pass over the edges collects the entries of as many nodes as fit in memory.
        let mut entries = SpillList::new_in_file(workspace);
        let mut first_node = 0;
        while first_node < degrees.len() {
            let max_end = starts[first_node] + max_entry_count;
            let node_count = starts[first_node + 1..].partition_point(|&end| end <= max_end);
            let end_node = first_node + node_count.max(1);
            entries.append_items(&collect_entries(first_node..end_node));
            first_node = end_node;
        }
        Self { starts, entries }
    }

    pub fn node_count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn workspace(&self) -> &'a Workspace<'a> {
        self.entries.workspace()
    }

    #[inline(always)]
    pub fn read_neighbours(&self, node: usize) -> Neighbours<'_> {
        Neighbours(
            self.entries
                .read_range(self.starts[node]..self.starts[node + 1]),
        )
    }
}
