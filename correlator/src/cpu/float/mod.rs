//! Moments of floating-point samples.

mod block;
mod product_type;
mod series;
mod sums;

use std::marker::PhantomData;
use std::ops::Range;

use anyhow::Result;
use bytemuck::{Zeroable, bytes_of_mut, cast_slice_mut};
use corral_common::TileShape;
use corral_simd::{Isa, Real};

use self::block::FLOAT_BLOCK_FRAMES;
pub(super) use self::block::FloatSample;
use self::block::FloatWorkspace;
pub(super) use self::series::FloatSeries;
use self::sums::{FloatSums, Mean};
use super::integer::IntegerMoments;
use super::moments::{ByteVisitor, Moments};
use super::packed_triangle::PackedTriangle;
use crate::backend::ChannelDefect;
use crate::frame_reader::{FrameReader, split_into_blocks};
use crate::normalizer::Normalizer;

/// Means and centered sums of products, in `f64`, of samples of type `T`.
///
/// The rounding depends on how the frames are grouped into spans, so callers must use a fixed
/// grouping. It does not depend on the instruction set.
pub struct FloatMoments<T> {
    sums: FloatSums,
    sample_type: PhantomData<T>,
}

impl<T: FloatSample> FloatMoments<T> {
    /// Converts integer moments whose samples had `zero_offset` subtracted.
    pub(crate) fn from_integer(integer: &IntegerMoments, zero_offset: i32) -> Self {
        let mut moments = Self::new(integer.shape());
        if integer.frame_count() == 0 {
            return moments;
        }
        let sums = &mut moments.sums;
        sums.frame_count = integer.frame_count();
        for (channel, mean) in sums.means.iter_mut().enumerate() {
            *mean = Mean {
                anchor: zero_offset.into(),
                shift: integer.compute_mean(channel),
            };
        }
        for (row, columns) in sums.products.iterate_stored_ranges() {
            let targets = sums.products.row_mut(row, columns.clone());
            for (target, product) in targets
                .iter_mut()
                .zip(integer.iterate_centered_products(row, columns))
            {
                *target = product;
            }
        }
        moments
    }
}

impl<T: FloatSample> Moments for FloatMoments<T> {
    type Sample = T;
    type Workspace = FloatWorkspace<T>;

    fn new(shape: TileShape) -> Self {
        let sums = FloatSums {
            frame_count: 0,
            means: vec![Mean::zeroed(); shape.channel_count()],
            products: PackedTriangle::new(shape),
        };
        Self {
            sums,
            sample_type: PhantomData,
        }
    }

    fn shape(&self) -> TileShape {
        self.sums.products.shape()
    }

    fn clear(&mut self) {
        self.sums.frame_count = 0;
        self.sums.products.values_mut().fill(0.0);
    }

    fn merge(&mut self, other: &Self, isa: Isa) {
        let source = &other.sums;
        let target = &mut self.sums;
        if source.frame_count == 0 {
            return;
        }
        let mut deltas = vec![0.0; target.means.len()];
        let weight = target.merge_means(source.frame_count, &source.means, &mut deltas);
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for (row, columns) in target.products.iterate_stored_ranges() {
                    let row_delta = deltas[row];
                    let products = source.products.row(row, columns.clone());
                    let totals = target.products.row_mut(row, columns.clone());
                    for ((total, product), column_delta) in
                        totals.iter_mut().zip(products).zip(&deltas[columns])
                    {
                        *total += product + weight * row_delta * column_delta;
                    }
                }
            },
        );
    }

    fn size_bytes(shape: TileShape) -> usize {
        size_of::<u64>()
            + size_of::<Mean>() * shape.channel_count()
            + PackedTriangle::<f64>::size_bytes(shape)
    }

    fn visit_bytes(&mut self, visitor: ByteVisitor) -> Result<()> {
        let FloatSums {
            frame_count,
            means,
            products,
        } = &mut self.sums;
        products.zero_padding();
        let products = products.values_mut();
        let means: &mut [f64] = cast_slice_mut(means);
        // Canonicalize: CPUs differ in the bits of a NaN, and in the sign of `max(0.0, -0.0)`.
        for value in means.iter_mut().chain(products.iter_mut()) {
            *value = if value.is_nan() {
                f64::NAN
            } else {
                *value + 0.0
            };
        }
        visitor(bytes_of_mut(frame_count))?;
        visitor(cast_slice_mut(means))?;
        visitor(cast_slice_mut(products))
    }

    fn create_workspace(channel_count: usize, uses_f64: bool, isa: Isa) -> Self::Workspace {
        FloatWorkspace::new(channel_count, uses_f64, isa)
    }

    fn accumulate_span(
        &mut self,
        workspace: &mut Self::Workspace,
        reader: &mut dyn FrameReader<T>,
        span: Range<u64>,
    ) -> Result<()> {
        for block in split_into_blocks(span, FLOAT_BLOCK_FRAMES) {
            let frames = reader.read_frames(block)?;
            T::accumulate_block(workspace, frames, &mut self.sums);
        }
        Ok(())
    }

    fn uncenter_products(&mut self) -> Result<()> {
        let sums = &mut self.sums;
        let means: Vec<f64> = sums
            .means
            .iter()
            .map(|mean| mean.anchor + mean.shift)
            .collect();
        sums.means.fill(Mean::zeroed());
        for (row, columns) in sums.products.iterate_stored_ranges() {
            let products = sums.products.row_mut(row, columns.clone());
            for (product, column_mean) in products.iter_mut().zip(&means[columns]) {
                *product += sums.frame_count as f64 * means[row] * column_mean;
            }
        }
        Ok(())
    }

    fn compute_correlations<V: Real>(
        &self,
        correlations: &mut [V],
        isa: Isa,
    ) -> Vec<(usize, ChannelDefect)> {
        let products = &self.sums.products;
        let shape = products.shape();
        let normalizer =
            Normalizer::new((0..shape.channel_count()).map(|channel| products.diagonal(channel)));
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for (row, columns, first_pair) in shape.rows() {
                    let covariances = products.row(row, columns.clone()).iter().copied();
                    normalizer.write_row(
                        row,
                        columns,
                        covariances,
                        &mut correlations[first_pair..],
                    );
                }
            },
        );
        normalizer.defects
    }
}
