//! Moments of 16-bit integer samples. Nothing is rounded until the correlation is computed.

mod block;
mod bytes;
mod estimate;
mod narrow;
mod samples;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::{Result, bail};
use bytemuck::{bytes_of_mut, cast_slice_mut};
use corral_common::TileShape;
use corral_simd::{Isa, Real};

use self::block::{IntegerSums, IntegerWorkspace};
use super::microkernel::FrameBlock;
use super::moments::{ByteVisitor, Moments};
use super::packed_triangle::PackedTriangle;
use crate::backend::ChannelDefect;
use crate::frame_reader::FrameReader;
use crate::normalizer::{Normalizer, compute_scaled_covariance};

/// Uncentered integer sums. The correlations are bit-identical for any grouping of the frames.
pub struct IntegerMoments(IntegerSums);

impl Moments for IntegerMoments {
    type Sample = i16;
    type Workspace = IntegerWorkspace;

    fn new(shape: TileShape) -> Self {
        Self(IntegerSums {
            frame_count: 0,
            channel_sums: vec![0; shape.channel_count()],
            products: PackedTriangle::new(shape),
        })
    }

    fn shape(&self) -> TileShape {
        self.0.products.shape()
    }

    fn clear(&mut self) {
        self.0.frame_count = 0;
        self.0.channel_sums.fill(0);
        self.0.products.values_mut().fill(0);
    }

    fn merge(&mut self, other: &Self, isa: Isa) {
        self.0.frame_count += other.0.frame_count;
        isa.dispatch_simd(
            #[inline(always)]
            || {
                add_wrapping(&mut self.0.channel_sums, &other.0.channel_sums);
                add_wrapping(self.0.products.values_mut(), other.0.products.values());
            },
        );
    }

    fn size_bytes(shape: TileShape) -> usize {
        size_of::<i64>() * (1 + shape.channel_count()) + PackedTriangle::<i64>::size_bytes(shape)
    }

    fn visit_bytes(&mut self, visitor: ByteVisitor) -> Result<()> {
        visitor(bytes_of_mut(&mut self.0.frame_count))?;
        visitor(cast_slice_mut(&mut self.0.channel_sums))?;
        self.0.products.zero_padding();
        visitor(cast_slice_mut(self.0.products.values_mut()))
    }

    fn create_workspace(channel_count: usize, _: bool, isa: Isa) -> IntegerWorkspace {
        IntegerWorkspace::new(channel_count, isa)
    }

    fn accumulate_span(
        &mut self,
        workspace: &mut IntegerWorkspace,
        reader: &mut dyn FrameReader<i16>,
        mut span: Range<u64>,
    ) -> Result<()> {
        let channel_count = self.shape().channel_count();
        while !span.is_empty() {
            let block_end = span.start + workspace.choose_block_length(span.end - span.start);
            let frames = reader.read_frames(span.start..block_end)?;
            workspace.accumulate_block(
                FrameBlock {
                    frames,
                    channel_count,
                },
                &mut self.0,
            );
            span.start = block_end;
        }
        Ok(())
    }

    fn uncenter_products(&mut self) -> Result<()> {
        bail!("uncentered correlation requires floating-point samples, but these are int16")
    }

    fn compute_correlations<V: Real>(
        &self,
        correlations: &mut [V],
        isa: Isa,
    ) -> Vec<(usize, ChannelDefect)> {
        let variances: Vec<f64> = (0..self.shape().channel_count())
            .map(|channel| {
                let sum = self.0.channel_sums[channel];
                self.compute_scaled_covariance(self.0.products.diagonal(channel), sum, sum)
            })
            .collect();
        let normalizer = Normalizer::new(variances.iter().copied());

        // No covariance exceeds the largest variance. If that fits in 64 bits, wrapping arithmetic
        // gives the exact result, and it vectorizes.
        if variances.iter().all(|&variance| variance < i64::MAX as f64) {
            let frame_count = self.0.frame_count as i64;
            let covariance_i64 = |sum_xy: i64, sum_x: i64, sum_y: i64| {
                frame_count
                    .wrapping_mul(sum_xy)
                    .wrapping_sub(sum_x.wrapping_mul(sum_y)) as f64
            };
            isa.dispatch_simd(
                #[inline(always)]
                || self.write_rows(&normalizer, covariance_i64, correlations),
            );
        } else {
            let covariance_i128 =
                |sum_xy, sum_x, sum_y| self.compute_scaled_covariance(sum_xy, sum_x, sum_y);
            self.write_rows(&normalizer, covariance_i128, correlations);
        }
        normalizer.defects
    }
}

impl IntegerMoments {
    pub(crate) fn frame_count(&self) -> u64 {
        self.0.frame_count
    }

    pub(crate) fn compute_mean(&self, channel: usize) -> f64 {
        self.0.channel_sums[channel] as f64 / self.0.frame_count as f64
    }

    /// Yields the sum of products about the means of channel `row` with each of `columns`.
    pub(crate) fn iterate_centered_products(
        &self,
        row: usize,
        columns: Range<usize>,
    ) -> impl Iterator<Item = f64> {
        let products = self.0.products.row(row, columns.clone());
        let sum_x = self.0.channel_sums[row];
        products
            .iter()
            .zip(&self.0.channel_sums[columns])
            .map(move |(&sum_xy, &sum_y)| {
                self.compute_scaled_covariance(sum_xy, sum_x, sum_y) / self.0.frame_count as f64
            })
    }

    fn compute_scaled_covariance(&self, sum_xy: i64, sum_x: i64, sum_y: i64) -> f64 {
        compute_scaled_covariance(self.0.frame_count, sum_xy, sum_x, sum_y)
    }

    /// Writes every pair's correlation. `covariance` takes Σxy, Σx and Σy.
    #[inline(always)]
    fn write_rows<V: Real>(
        &self,
        normalizer: &Normalizer,
        covariance: impl Fn(i64, i64, i64) -> f64,
        correlations: &mut [V],
    ) {
        for (row, columns, first_pair) in self.shape().rows() {
            let sum_x = self.0.channel_sums[row];
            let products = self.0.products.row(row, columns.clone());
            let covariances = products
                .iter()
                .zip(&self.0.channel_sums[columns.clone()])
                .map(|(&sum_xy, &sum_y)| covariance(sum_xy, sum_x, sum_y));
            normalizer.write_row(row, columns, covariances, &mut correlations[first_pair..]);
        }
    }
}

#[inline(always)]
fn add_wrapping(totals: &mut [i64], values: &[i64]) {
    for (total, value) in totals.iter_mut().zip(values) {
        *total = total.wrapping_add(*value);
    }
}
