//! LZF, the compression that is built into h5py. No maintained crate decodes it.

use std::hint::select_unpredictable;

use anyhow::{Context, Result, ensure};

use crate::storage::reserve_prefix;

/// A control byte below this starts a literal, and is its length minus one.
const MAX_LITERAL_BYTES: usize = 32;
/// The length field of a match whose length continues in the next byte.
const EXTENDED_LENGTH: usize = 7;
/// The longest match decodes from 3 bytes to 264.
const MAX_EXPANSION: usize = 88;
/// A control byte and the longest literal.
const MAX_TOKEN_BYTES: usize = 1 + MAX_LITERAL_BYTES;

/// Decodes `input` to the start of `buffer`, which grows if necessary, and returns the decoded
/// size. Fails if that exceeds `max_bytes`.
pub fn decode_lzf(input: &[u8], buffer: &mut Vec<u8>, max_bytes: usize) -> Result<usize> {
    let max_bytes = max_bytes.min(input.len() * MAX_EXPANSION);
    // The padding lets the last token be copied as a whole block too.
    let output = reserve_prefix(buffer, max_bytes + MAX_LITERAL_BYTES);
    let mut offset = 0;
    let mut position = 0;
    let mut padded_tail = [0; MAX_TOKEN_BYTES];
    while let Some(remaining @ [_, ..]) = input.get(offset..) {
        let bytes = match remaining.first_chunk() {
            Some(bytes) => bytes,
            None => {
                padded_tail[..remaining.len()].copy_from_slice(remaining);
                &padded_tail
            }
        };
        let token = Token::parse(bytes);
        token
            .write_output(output, position)
            .with_context(move || format!("its LZF data is invalid at byte {offset}"))?;
        offset += token.stored_bytes;
        position += token.length;
    }
    ensure!(offset == input.len(), "its LZF data is truncated");
    ensure!(
        position <= max_bytes,
        "its LZF data decodes to more than {max_bytes} bytes"
    );
    Ok(position)
}

/// A literal or a match. Noise makes their order unpredictable, so neither has its own branch.
struct Token<'a> {
    stored_bytes: usize,
    /// The number of decoded bytes.
    length: usize,
    /// How far back a match starts. Zero for a literal.
    distance: usize,
    literal: &'a [u8; MAX_LITERAL_BYTES],
}

impl<'a> Token<'a> {
    #[inline(always)]
    fn parse(bytes: &'a [u8; MAX_TOKEN_BYTES]) -> Self {
        let [_, literal @ ..] = bytes;
        let [control, second, third] = [bytes[0], bytes[1], bytes[2]].map(usize::from);
        let is_literal = control < MAX_LITERAL_BYTES;
        let is_extended = control >> 5 == EXTENDED_LENGTH;
        let match_length = 2 + (control >> 5) + select_unpredictable(is_extended, second, 0);
        let low_byte = select_unpredictable(is_extended, third, second);
        let distance = ((control & 0x1f) << 8) + low_byte + 1;
        Self {
            stored_bytes: 2 + select_unpredictable(is_literal, control, is_extended.into()),
            length: select_unpredictable(is_literal, control + 1, match_length),
            distance: select_unpredictable(is_literal, 0, distance),
            literal,
        }
    }

    /// Returns `None` if the token reaches outside `output`. May overwrite later bytes, because a
    /// copy of a fixed size needs no call to `memcpy`.
    #[inline(always)]
    fn write_output(&self, output: &mut [u8], position: usize) -> Option<()> {
        let start = position.checked_sub(self.distance)?;
        let earlier_block = output.get(start..)?.first_chunk()?;
        let block = *select_unpredictable(self.distance == 0, self.literal, earlier_block);
        *output.get_mut(position..)?.first_chunk_mut()? = block;
        let copied_bytes = self.distance.wrapping_sub(1).min(MAX_LITERAL_BYTES - 1) + 1;
        if self.length > copied_bytes {
            complete_match(
                output.get_mut(start..position + self.length)?,
                self.distance,
            );
        }
        Some(())
    }
}

/// Fills `bytes` with repetitions of its first `period` bytes.
#[cold]
fn complete_match(bytes: &mut [u8], period: usize) {
    let mut filled_bytes = period;
    while filled_bytes < bytes.len() {
        let length = filled_bytes.min(bytes.len() - filled_bytes);
        bytes.copy_within(..length, filled_bytes);
        filled_bytes += length;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode_to_vec(input: &[u8], max_bytes: usize) -> Result<Vec<u8>> {
        let mut buffer = vec![0xff; 7];
        let decoded_bytes = decode_lzf(input, &mut buffer, max_bytes)?;
        buffer.truncate(decoded_bytes);
        Ok(buffer)
    }

    #[test]
    fn overlapping_match_repeats_and_invalid_tokens_are_rejected() {
        let input = [2, b'a', b'b', b'c', 0xe0, 1, 2];
        assert_eq!(decode_to_vec(&input, 13).unwrap(), b"abcabcabcabca");
        assert!(decode_to_vec(&input, 12).is_err());
        assert!(decode_to_vec(&input[..4], 2).is_err());
        assert!(decode_to_vec(&input[..3], 13).is_err());
        assert!(decode_to_vec(&[0, b'a', 0x20, 1], 13).is_err());
    }

    #[test]
    fn match_of_any_distance_and_length_repeats_the_literal() {
        for distance in 1..=32_u8 {
            for length in 3..=264_usize {
                let mut input = vec![distance - 1];
                input.extend(0..distance);
                match length.checked_sub(9) {
                    Some(extension) => input.extend([0xe0, extension as u8]),
                    None => input.push((length as u8 - 2) << 5),
                }
                input.push(distance - 1);
                let total_bytes = usize::from(distance) + length;
                let expected: Vec<u8> = (0..distance).cycle().take(total_bytes).collect();
                assert_eq!(decode_to_vec(&input, total_bytes).unwrap(), expected);
            }
        }
    }
}
