//! Sets of nodes, stored as slices of `u64` with one bit per node.
//!
//! The functions are inlined so that they are compiled for the caller's instruction set.

/// Sets of more than one word are padded to a multiple of this length.
pub const WORDS_PER_VECTOR: usize = 4;

/// Returns the length of a set that can hold `node_count` nodes.
pub fn count_words(node_count: usize) -> usize {
    if node_count <= 64 {
        1
    } else {
        node_count.div_ceil(64).next_multiple_of(WORDS_PER_VECTOR)
    }
}

#[inline(always)]
pub fn contains(set: &[u64], node: usize) -> bool {
    set[node / 64] >> (node % 64) & 1 == 1
}

/// Inserts `node` if it is absent, and removes it if it is present.
#[inline(always)]
pub fn toggle(set: &mut [u64], node: usize) {
    set[node / 64] ^= 1 << (node % 64);
}

/// Returns the size of the intersection of `a` and `b`.
#[inline(always)]
pub fn count_common(a: &[u64], b: &[u64]) -> u64 {
    let (a_vectors, a_remainder) = a.as_chunks::<WORDS_PER_VECTOR>();
    let (b_vectors, b_remainder) = b.as_chunks::<WORDS_PER_VECTOR>();
    let mut count = 0;
    for (a, b) in a_vectors.iter().zip(b_vectors) {
        for word in 0..WORDS_PER_VECTOR {
            count += (a[word] & b[word]).count_ones();
        }
    }
    for (a, b) in a_remainder.iter().zip(b_remainder) {
        count += (a & b).count_ones();
    }
    u64::from(count)
}

/// Calls `visit` for each node in the intersection of `a` and `b`, in ascending order.
#[inline(always)]
pub fn for_each_common(a: &[u64], b: &[u64], mut visit: impl FnMut(usize)) {
    for (word_index, (a, b)) in a.iter().zip(b).enumerate() {
        let mut word = a & b;
        while word != 0 {
            visit(64 * word_index + word.trailing_zeros() as usize);
            word &= word - 1;
        }
    }
}

/// Returns the nodes of `set` in ascending order.
#[inline(always)]
pub fn list_nodes(set: &[u64]) -> Vec<usize> {
    let mut nodes = Vec::new();
    for_each_common(set, set, |node| nodes.push(node));
    nodes
}

/// Inserts the nodes of `other` into `set`.
#[inline(always)]
pub fn union_with(set: &mut [u64], other: &[u64]) {
    for (word, other_word) in set.iter_mut().zip(other) {
        *word |= other_word;
    }
}

/// Removes the nodes of `other` from `set`.
#[inline(always)]
pub fn difference_with(set: &mut [u64], other: &[u64]) {
    for (word, other_word) in set.iter_mut().zip(other) {
        *word &= !other_word;
    }
}

/// Returns whether every node of `set` is in `other`.
#[inline(always)]
pub fn is_subset(set: &[u64], other: &[u64]) -> bool {
    set.iter()
        .zip(other)
        .all(|(word, other_word)| word & !other_word == 0)
}
