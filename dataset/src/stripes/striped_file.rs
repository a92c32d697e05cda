//! Reads a striped file as one byte source.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::striping::Striping;
use crate::storage::{ReadAt, check_read_bounds, with_scratch};

/// Smaller reads are not worth distributing over threads.
const MIN_PARALLEL_READ_BYTES: usize = 256 << 10;
const MIN_EFFICIENT_READ_BYTES: u64 = 512 << 10;
const MAX_EFFICIENT_READ_BYTES: u64 = 8 << 20;

pub struct StripedFile {
    pub striping: Striping,
    pub stripes: Vec<Arc<dyn ReadAt>>,
    pub size_bytes: u64,
}

impl ReadAt for StripedFile {
    fn size(&self) -> u64 {
        self.size_bytes
    }

    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        check_read_bounds("the striped data", offset, output.len(), self.size_bytes)?;
        let file_range = offset..offset + output.len() as u64;
        let stripe_ranges: Vec<_> = (0..self.stripes.len())
            .map(|stripe_index| {
                (
                    stripe_index,
                    self.striping.stripe_range(stripe_index, &file_range),
                )
            })
            .filter(|(_, stripe_range)| !stripe_range.is_empty())
            .collect();
        if let [(stripe_index, stripe_range)] = &stripe_ranges[..] {
            return self.stripes[*stripe_index].read_at(stripe_range.start, output);
        }

        let is_parallel = output.len() >= MIN_PARALLEL_READ_BYTES;
        let output = Mutex::new(output);
        let read_stripe = |(stripe_index, stripe_range): (usize, Range<u64>)| {
            with_scratch(|buffer| {
                let stripe_data = self.stripes[stripe_index].view_range(stripe_range, buffer)?;
                let mut output = output.lock();
                self.striping
                    .scatter_stripe(stripe_index, &file_range, stripe_data, &mut output);
                Ok(())
            })
        };
        if is_parallel {
            stripe_ranges.into_par_iter().try_for_each(read_stripe)
        } else {
            stripe_ranges.into_iter().try_for_each(read_stripe)
        }
    }

    fn efficient_read_bytes(&self) -> u64 {
        let bytes_per_stripe = self
            .stripes
            .iter()
            .map(|stripe| stripe.efficient_read_bytes())
            .fold(self.striping.block_bytes(), u64::max);
        (bytes_per_stripe * self.stripes.len() as u64)
            .clamp(MIN_EFFICIENT_READ_BYTES, MAX_EFFICIENT_READ_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::checksum::compute_ranges_crc;

    fn create_striped_file(
        contents: &[u8],
        stripe_count: usize,
        blocks_per_unit: u64,
        block_bytes: u64,
    ) -> StripedFile {
        let mut stripes = vec![Vec::new(); stripe_count];
        for (block_index, block) in contents.chunks(block_bytes as usize).enumerate() {
            stripes[block_index / blocks_per_unit as usize % stripe_count].extend(block);
        }
        StripedFile {
            striping: Striping::new(stripe_count, blocks_per_unit, block_bytes).unwrap(),
            stripes: stripes
                .into_iter()
                .map(|stripe: Vec<u8>| Arc::new(stripe) as _)
                .collect(),
            size_bytes: contents.len() as u64,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(0),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_range_reads_back_and_partial_crcs_combine_to_the_file_crc(
            contents: Vec<u8>,
            stripe_count in 1..6_usize,
            blocks_per_unit in 1..4_u64,
            block_bytes in 1..9_u64,
            bounds: [Index; 2],
        ) {
            let file = create_striped_file(&contents, stripe_count, blocks_per_unit, block_bytes);
            for (stripe_index, stripe) in file.stripes.iter().enumerate() {
                assert_eq!(file.striping.stripe_bytes(stripe_index, file.size()), stripe.size());
            }

            let mut bounds = bounds.map(|bound| bound.index(contents.len() + 1) as u64);
            bounds.sort();
            let [start, end] = bounds;
            let bytes = file.read_to_vec(start, end - start).unwrap();
            assert_eq!(bytes, contents[start as usize..end as usize]);

            let ranges = [end..file.size(), 0..start, start..end];
            assert_eq!(compute_ranges_crc(&file, &ranges).unwrap(), crc32fast::hash(&contents));
        }
    }
}
