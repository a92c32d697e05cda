//! Sums of wide sample types whose values may be 16-bit integers, as they are in many HDF5, MATLAB
//! and text files.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use bytemuck::{Pod, bytes_of, bytes_of_mut};
use corral_common::TileShape;
use corral_simd::{Isa, Real, RealSliceMut};

use crate::backend::{Backend, ChannelDefect, Epilogue, FloatBackend, ReadExact, Sums};
use crate::cpu::{FloatMoments, IntegerMoments, Moments};
use crate::device::Device;
use crate::frame_reader::{FrameReader, MemoryReader, split_into_blocks};

/// Frames per range check. Changing it changes the rounding of results.
pub(crate) const BLOCK_FRAMES: usize = 1024;
/// Samples converted to `i16` between two checks for an inexact conversion.
const NARROWING_CHUNK_SAMPLES: usize = 1024;
/// The first word of the serialized form, which identifies the representation.
const FLOAT_TAG: i32 = 0;
const INTEGER_TAG: i32 = 1;

/// The arithmetic for samples that are wider than 16 bits.
#[derive(Clone, Copy, Default)]
pub struct Precision {
    /// Samples that fit in 16 bits after subtracting this value are multiplied exactly.
    pub zero_offset: i32,
    /// Whether other samples are multiplied in `f64`, which takes about twice as long as `f32`.
    pub uses_f64: bool,
}

/// A sample type that is wider than 16 bits.
pub trait WideSample: Pod + Send {
    /// The smallest floating-point type that represents every sample exactly.
    type Real: Real;

    /// Returns `self - zero_offset` as an `i16`, and whether the conversion is exact.
    fn narrow_to_i16(self, zero_offset: i32) -> (i16, bool);

    /// Returns `samples` as floats, using `buffer` if they need conversion.
    fn convert_to_real<'a>(
        samples: &'a [Self],
        buffer: &'a mut Vec<Self::Real>,
    ) -> &'a [Self::Real];
}

impl WideSample for i32 {
    type Real = f64;

    #[inline(always)]
    fn narrow_to_i16(self, zero_offset: i32) -> (i16, bool) {
        let narrowed = self.wrapping_sub(zero_offset) as i16;
        (narrowed, i32::from(narrowed) + zero_offset == self)
    }

    fn convert_to_real<'a>(samples: &'a [i32], buffer: &'a mut Vec<f64>) -> &'a [f64] {
        buffer.clear();
        buffer.extend(samples.iter().copied().map(f64::from));
        buffer
    }
}

macro_rules! impl_wide_sample_for_float {
    ($float:ty) => {
        impl WideSample for $float {
            type Real = Self;

            #[inline(always)]
            fn narrow_to_i16(self, zero_offset: i32) -> (i16, bool) {
                // Adding this moves a small integer into the low mantissa bits. Unlike an `as`
                // cast, the addition vectorizes.
                const ROUNDING_BIAS: $float = 1.5 / <$float>::EPSILON;
                let narrowed = (self + (ROUNDING_BIAS - zero_offset as Self)).to_bits() as i16;
                (narrowed, Self::from(narrowed) + zero_offset as Self == self)
            }

            fn convert_to_real<'a>(samples: &'a [Self], _: &'a mut Vec<Self>) -> &'a [Self] {
                samples
            }
        }
    };
}
impl_wide_sample_for_float!(f32);
impl_wide_sample_for_float!(f64);

/// Writes `samples` minus `zero_offset` to `targets`. Stops and returns false if one does not fit.
pub fn narrow_samples<T: WideSample>(
    samples: &[T],
    zero_offset: i32,
    targets: &mut [i16],
    isa: Isa,
) -> bool {
    let mut all_fit = true;
    isa.dispatch_simd(
        #[inline(always)]
        || {
            let sources = samples.chunks(NARROWING_CHUNK_SAMPLES);
            for (sources, targets) in sources.zip(targets.chunks_mut(NARROWING_CHUNK_SAMPLES)) {
                let mut inexact_mask = 0;
                for (source, target) in sources.iter().zip(targets) {
                    let (narrowed, is_exact) = source.narrow_to_i16(zero_offset);
                    *target = narrowed;
                    inexact_mask |= u32::from(!is_exact);
                }
                if inexact_mask != 0 {
                    all_fit = false;
                    break;
                }
            }
        },
    );
    all_fit
}

/// Returns the size of exported sums: a tag, the zero offset, and sums that are padded to the size
/// of floating-point ones.
pub fn compute_adaptive_sums_bytes(shape: TileShape) -> usize {
    size_of::<[i32; 2]>() + FloatMoments::<f64>::size_bytes(shape)
}

fn create_integer_padding(shape: TileShape) -> Vec<u8> {
    vec![0; FloatMoments::<f64>::size_bytes(shape) - IntegerMoments::size_bytes(shape)]
}

/// Integer sums while every sample minus a fixed offset fits in 16 bits, and floating-point sums
/// after the first that does not. The representation depends only on the accumulated samples.
struct AdaptiveSums {
    shape: TileShape,
    is_empty: bool,
    is_integer: bool,
    inner: Sums,
}

/// Selects between a device's integer and floating-point back ends.
pub struct AdaptiveBackend<T: WideSample> {
    integer: Box<dyn Backend<i16>>,
    float: Box<dyn FloatBackend<T::Real>>,
    zero_offset: i32,
    isa: Isa,
    integer_samples: Vec<i16>,
    float_samples: Vec<T::Real>,
}

impl<T: WideSample> AdaptiveBackend<T> {
    /// `float` must be a back end of `device`.
    pub fn new(
        device: &dyn Device,
        float: Box<dyn FloatBackend<T::Real>>,
        zero_offset: i32,
        isa: Isa,
    ) -> Self {
        Self {
            integer: device.create_integer_backend(),
            float,
            zero_offset,
            isa,
            integer_samples: Vec::new(),
            float_samples: Vec::new(),
        }
    }

    /// Makes floating-point `sums` the integer sums of zero frames.
    fn reset_to_integer(&mut self, sums: &mut AdaptiveSums) -> Result<()> {
        if !sums.is_integer {
            sums.inner = self.integer.create_sums(sums.shape)?;
            sums.is_integer = true;
        }
        Ok(())
    }

    fn convert_to_float(&mut self, sums: &mut AdaptiveSums) -> Result<()> {
        if sums.is_integer {
            sums.inner = self
                .float
                .convert_integer_sums(&sums.inner, self.zero_offset)?;
            sums.is_integer = false;
        }
        Ok(())
    }

    /// Converts `samples` into `integer_samples`. Returns false if one does not fit.
    fn narrow_block(&mut self, samples: &[T]) -> bool {
        if self.integer_samples.len() < samples.len() {
            self.integer_samples.resize(samples.len(), 0);
        }
        narrow_samples(
            samples,
            self.zero_offset,
            &mut self.integer_samples,
            self.isa,
        )
    }
}

impl<T: WideSample> Backend<T> for AdaptiveBackend<T> {
    fn create_sums(&mut self, shape: TileShape) -> Result<Sums> {
        Ok(Sums::new(AdaptiveSums {
            shape,
            is_empty: true,
            is_integer: true,
            inner: self.integer.create_sums(shape)?,
        }))
    }

    fn clear_sums(&mut self, sums: &mut Sums) -> Result<()> {
        let sums = sums.get_mut::<AdaptiveSums>();
        sums.is_empty = true;
        if sums.is_integer {
            self.integer.clear_sums(&mut sums.inner)
        } else {
            self.float.clear_sums(&mut sums.inner)
        }
    }

    fn accumulate_span(
        &mut self,
        reader: &mut dyn FrameReader<T>,
        span: Range<u64>,
        sums: &mut Sums,
    ) -> Result<()> {
        let sums = sums.get_mut::<AdaptiveSums>();
        for block in split_into_blocks(span.clone(), BLOCK_FRAMES) {
            let can_stay_integer = (sums.is_integer || sums.is_empty)
                && self.narrow_block(reader.read_frames(block.clone())?);
            sums.is_empty = false;
            if !can_stay_integer {
                self.convert_to_float(sums)?;
                let mut float_reader = FloatReader {
                    reader,
                    buffer: &mut self.float_samples,
                };
                return self.float.accumulate_span(
                    &mut float_reader,
                    block.start..span.end,
                    &mut sums.inner,
                );
            }
            self.reset_to_integer(sums)?;
            let mut integer_reader = MemoryReader {
                frames: &self.integer_samples,
                channel_count: sums.shape.channel_count(),
            };
            self.integer.accumulate_span(
                &mut integer_reader,
                0..block.end - block.start,
                &mut sums.inner,
            )?;
        }
        Ok(())
    }

    fn merge_sums(&mut self, source: &Sums, target: &mut Sums) -> Result<()> {
        let source = source.get::<AdaptiveSums>();
        let target = target.get_mut::<AdaptiveSums>();
        if source.is_empty {
            return Ok(());
        }
        if !source.is_integer {
            self.convert_to_float(target)?;
            self.float.merge_sums(&source.inner, &mut target.inner)?;
        } else if target.is_integer || target.is_empty {
            self.reset_to_integer(target)?;
            self.integer.merge_sums(&source.inner, &mut target.inner)?;
        } else {
            let converted = self
                .float
                .convert_integer_sums(&source.inner, self.zero_offset)?;
            self.float.merge_sums(&converted, &mut target.inner)?;
        }
        target.is_empty = false;
        Ok(())
    }

    fn apply_epilogue(
        &mut self,
        epilogue: Epilogue,
        sums: &mut Sums,
        output: RealSliceMut,
    ) -> Result<Vec<(usize, ChannelDefect)>> {
        let sums = sums.get_mut::<AdaptiveSums>();
        if epilogue == Epilogue::UncenteredCorrelation {
            self.convert_to_float(sums)?;
        }
        if sums.is_integer {
            self.integer
                .apply_epilogue(epilogue, &mut sums.inner, output)
        } else {
            self.float.apply_epilogue(epilogue, &mut sums.inner, output)
        }
    }

    fn export_sums(&mut self, sums: &mut Sums, writer: &mut dyn Write) -> Result<()> {
        let sums = sums.get_mut::<AdaptiveSums>();
        if !sums.is_integer {
            writer.write_all(bytes_of(&[FLOAT_TAG, 0]))?;
            return self.float.export_sums(&mut sums.inner, writer);
        }
        writer.write_all(bytes_of(&[INTEGER_TAG, self.zero_offset]))?;
        self.integer.export_sums(&mut sums.inner, writer)?;
        Ok(writer.write_all(&create_integer_padding(sums.shape))?)
    }

    /// The sums must cover at least one frame, and have this back end's zero offset.
    fn import_sums(&mut self, read_exact: ReadExact, sums: &mut Sums) -> Result<()> {
        let sums = sums.get_mut::<AdaptiveSums>();
        let mut header = [0_i32; 2];
        read_exact(bytes_of_mut(&mut header))?;
        sums.is_empty = false;
        if header[0] == FLOAT_TAG {
            self.convert_to_float(sums)?;
            return self.float.import_sums(read_exact, &mut sums.inner);
        }
        self.reset_to_integer(sums)?;
        self.integer.import_sums(read_exact, &mut sums.inner)?;
        read_exact(&mut create_integer_padding(sums.shape))
    }
}

/// Adapts a reader of wide samples to floats.
struct FloatReader<'a, T: WideSample> {
    reader: &'a mut dyn FrameReader<T>,
    buffer: &'a mut Vec<T::Real>,
}

impl<T: WideSample> FrameReader<T::Real> for FloatReader<'_, T> {
    fn read_frames(&mut self, span: Range<u64>) -> Result<&[T::Real]> {
        Ok(T::convert_to_real(
            self.reader.read_frames(span)?,
            self.buffer,
        ))
    }
}
