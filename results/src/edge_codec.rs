//! The record format of `edges.npy`: two channel indices and a correlation.

use corral_network::Edge;

/// Converts edges to and from records. A channel index takes 2 bytes, or 4 if there are more than
/// 65,536 channels.
#[derive(Clone, Copy)]
pub struct EdgeCodec {
    has_wide_indices: bool,
}

impl EdgeCodec {
    /// Creates the codec for a network of `channel_count` channels.
    pub fn new(channel_count: usize) -> Self {
        Self {
            has_wide_indices: channel_count > 1 << 16,
        }
    }

    /// Returns the size of one record.
    pub fn record_bytes(self) -> usize {
        if self.has_wide_indices { 12 } else { 8 }
    }

    /// Returns the record's structured NumPy data type.
    pub fn numpy_dtype(self) -> &'static str {
        if self.has_wide_indices {
            "[('i', '<u4'), ('j', '<u4'), ('r', '<f4')]"
        } else {
            "[('i', '<u2'), ('j', '<u2'), ('r', '<f4')]"
        }
    }

    /// Appends one record for each of `edges` to `output`.
    pub fn encode_edges(self, edges: &[Edge], output: &mut Vec<u8>) {
        if self.has_wide_indices {
            append_records(output, edges, |[i, j], r_bits| [i, j, r_bits]);
        } else {
            append_records(output, edges, |[i, j], r_bits| [i | j << 16, r_bits]);
        }
    }

    /// Decodes records that have been read as 32-bit words.
    pub fn decode_edges(self, words: &[u32]) -> Vec<Edge> {
        let create_edge = |endpoints, r_bits| Edge {
            endpoints,
            r: f32::from_bits(r_bits),
        };
        if self.has_wide_indices {
            let (records, _) = words.as_chunks();
            records
                .iter()
                .map(|&[i, j, r_bits]| create_edge([i, j], r_bits))
                .collect()
        } else {
            let (records, _) = words.as_chunks();
            records
                .iter()
                .map(|&[indices, r_bits]| create_edge([indices & 0xffff, indices >> 16], r_bits))
                .collect()
        }
    }
}

fn append_records<const WORD_COUNT: usize>(
    output: &mut Vec<u8>,
    edges: &[Edge],
    encode_record: impl Fn([u32; 2], u32) -> [u32; WORD_COUNT],
) {
    let record_bytes = size_of::<[u32; WORD_COUNT]>();
    let start = output.len();
    output.resize(start + record_bytes * edges.len(), 0);
    for (bytes, edge) in output[start..].chunks_exact_mut(record_bytes).zip(edges) {
        let words = encode_record(edge.endpoints, edge.r.to_bits());
        bytes.copy_from_slice(bytemuck::cast_slice(&words));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_take_two_bytes_up_to_65536_channels_and_four_above() {
        let edges = [Edge {
            endpoints: [1, 65_535],
            r: -2.0,
        }];
        let cases: [(usize, &[u8]); 2] = [
            (65_536, &[1, 0, 255, 255, 0, 0, 0, 192]),
            (65_537, &[1, 0, 0, 0, 255, 255, 0, 0, 0, 0, 0, 192]),
        ];
        for (channel_count, expected) in cases {
            let codec = EdgeCodec::new(channel_count);
            let mut bytes = Vec::new();
            codec.encode_edges(&edges, &mut bytes);
            assert_eq!(bytes, expected);
            assert_eq!(codec.record_bytes(), expected.len());
            assert_eq!(
                codec.decode_edges(&bytemuck::pod_collect_to_vec(&bytes)),
                edges
            );
        }
    }
}
