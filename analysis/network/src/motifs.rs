//! Counts of the connected subgraphs of three or four nodes, and their z-scores.
//!
//! Only triangles, 4-cycles and 4-cliques are searched for. The other counts follow from those and
//! from the degrees.

use corral_simd::Isa;

use crate::bitset::{self, WORDS_PER_VECTOR};
use crate::graph::Graph;

const EDGES_PER_CANCELLATION_CHECK: usize = 1024;

/// Returns the names of the motifs of `motif_size` nodes, which is 3 or 4.
pub fn list_motif_names(motif_size: u8) -> &'static [&'static str] {
    if motif_size == 4 {
        &[
            "star",
            "path",
            "tailed_triangle",
            "cycle",
            "diamond",
            "clique",
        ]
    } else {
        &["path", "triangle"]
    }
}

/// Returns `[count, z-score]` for each motif. `null_counts` has the counts of each random graph.
pub fn score_motifs(observed_counts: &[f64], null_counts: &[Vec<f64>]) -> Vec<[f64; 2]> {
    let sample_count = null_counts.len() as f64;
    let mut scores = Vec::new();
    for (motif, &observed) in observed_counts.iter().enumerate() {
        let differences = null_counts.iter().map(|counts| observed - counts[motif]);
        let mean = differences.clone().sum::<f64>() / sample_count;
        let variance = differences
            .map(|difference| (difference - mean).powi(2))
            .sum::<f64>()
            / (sample_count - 1.0);
        let z_score = if variance > 0.0 {
            mean / variance.sqrt()
        } else {
            f64::NAN
        };
        scores.push([observed, z_score]);
    }
    scores
}

/// Raw subgraph counts. They include copies inside denser motifs, and count some more than once.
#[derive(Default)]
struct SubgraphSums {
    /// Three for each triangle.
    triangles: i128,
    /// One for each path of three edges, and three for each triangle.
    paths: i128,
    /// Two for each tailed triangle.
    tailed_triangles: i128,
    diamonds: i128,
    /// Two for each 4-cycle. Only counted for motifs of four nodes.
    cycles: i128,
    /// Two for each 4-clique. Only counted for motifs of four nodes.
    cliques: i128,
}

/// Counts the induced subgraphs, in the order of [`list_motif_names`].
pub fn count_motifs(graph: &Graph, motif_size: u8, isa: Isa) -> Vec<f64> {
    let mut sums = SubgraphSums::default();
    isa.dispatch_simd(
        #[inline(always)]
        || sums = sum_subgraphs(graph, motif_size),
    );
    let degrees = graph.degrees.iter().copied().map(i128::from);
    let triangles = sums.triangles / 3;
    if motif_size == 3 {
        let paths = degrees.map(|k| k * (k - 1) / 2).sum::<i128>() - 3 * triangles;
        return vec![paths as f64, triangles as f64];
    }
    // Subtracts the copies of each motif that lie inside denser ones.
    let cliques = sums.cliques / 2;
    let diamonds = sums.diamonds - 6 * cliques;
    let cycles = sums.cycles / 2 - diamonds - 3 * cliques;
    let tailed = sums.tailed_triangles / 2 - 4 * diamonds - 12 * cliques;
    let paths = sums.paths - 3 * triangles - 2 * tailed - 4 * cycles - 6 * diamonds - 12 * cliques;
    let all_stars: i128 = degrees.map(|k| k * (k - 1) * (k - 2) / 6).sum();
    let stars = all_stars - tailed - 2 * diamonds - 4 * cliques;
    [stars, paths, tailed, cycles, diamonds, cliques]
        .map(|count| count as f64)
        .into()
}

#[inline(always)]
fn sum_subgraphs(graph: &Graph, motif_size: u8) -> SubgraphSums {
    let mut sums = SubgraphSums::default();
    let mut scratch = vec![0; graph.words_per_row];
    for chunk in graph.iter_edge_chunks() {
        for edge in graph
            .until_cancelled(chunk.chunks(EDGES_PER_CANCELLATION_CHECK))
            .flatten()
        {
            let [a, b] = graph.get_nodes(edge).map(|node| node as usize);
            let degree_a = i128::from(graph.degrees[a]);
            let degree_b = i128::from(graph.degrees[b]);
            let common_count = i128::from(bitset::count_common(graph.row(a), graph.row(b)));
            sums.triangles += common_count;
            sums.paths += (degree_a - 1) * (degree_b - 1);
            sums.tailed_triangles += common_count * (degree_a + degree_b - 4);
            sums.diamonds += common_count * (common_count - 1) / 2;
            if motif_size == 4 && common_count > 1 {
                sums.cliques += i128::from(count_cliques_from_edge(graph, a, b, &mut scratch));
            }
        }
    }
    if motif_size == 4 {
        for node in graph.until_cancelled(0..graph.node_count()) {
            if graph.degrees[node] > 1 {
                sums.cycles += i128::from(count_cycles_from_node(graph, node));
            }
        }
    }
    sums
}

/// Returns twice the number of 4-cliques whose two lowest nodes are `a < b`: each is found once
/// from each of its other nodes.
#[inline(always)]
fn count_cliques_from_edge(graph: &Graph, a: usize, b: usize, scratch: &mut [u64]) -> u64 {
    let row_a = graph.row(a);
    let row_b = graph.row(b);
    let first_word = (b / 64 / WORDS_PER_VECTOR * WORDS_PER_VECTOR).min(graph.words_per_row - 1);
    // The common neighbours that are greater than `b`.
    let candidates = &mut scratch[first_word..];
    for (word_index, word) in (first_word..).zip(candidates.iter_mut()) {
        let skipped_bit_count = (b + 1).saturating_sub(64 * word_index) as u32;
        *word = row_a[word_index] & row_b[word_index] & u64::MAX.unbounded_shl(skipped_bit_count);
    }
    let mut count = 0;
    bitset::for_each_common(candidates, candidates, |offset| {
        let third_row = graph.row(64 * first_word + offset);
        count += bitset::count_common(candidates, &third_row[first_word..]);
    });
    count
}

/// Counts the 4-cycles in which the node opposite `node` is a lower one.
#[inline(always)]
fn count_cycles_from_node(graph: &Graph, node: usize) -> u64 {
    let mut count = 0;
    for opposite in 0..node {
        let common_count = bitset::count_common(graph.row(node), graph.row(opposite));
        count += common_count * common_count.saturating_sub(1) / 2;
    }
    count
}
