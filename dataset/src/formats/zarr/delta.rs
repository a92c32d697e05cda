//! The delta filter of `numcodecs`, which zarrs lacks. It stores each element of a chunk as the
//! difference from the previous one in memory.

use std::any::Any;
use std::borrow::Cow;
use std::num::NonZeroU64;
use std::ops::Add;
use std::sync::Arc;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use zarrs::array::codec::api::{
    CodecRuntimePluginV2, CodecRuntimePluginV3, PartialDecoderCapability, PartialEncoderCapability,
    register_codec_v2, register_codec_v3,
};
use zarrs::array::{
    ArrayBytes, ArrayCodecTraits, ArrayToArrayCodecTraits, Codec, CodecError, CodecMetadataOptions,
    CodecOptions, CodecTraits, DataType, FillValue, RecommendedConcurrency,
};
use zarrs::metadata::Configuration;
use zarrs::plugin::{ExtensionName, PluginCreateError, ZarrVersion};

use crate::dtype::{Dtype, Encoding};

const V3_NAME: &str = "numcodecs.delta";

#[derive(Debug)]
struct DeltaFilter {
    dtype: Dtype,
    configuration: Configuration,
}

pub fn register_delta_filter() {
    register_codec_v2(CodecRuntimePluginV2::new(
        |name| name == "delta",
        |metadata| create_filter(metadata.configuration().clone()),
    ));
    register_codec_v3(CodecRuntimePluginV3::new(
        |name| name == V3_NAME,
        |metadata| create_filter(metadata.configuration().cloned().unwrap_or_default()),
    ));
}

fn create_filter(configuration: Configuration) -> Result<Codec, PluginCreateError> {
    let parse_type = |key| configuration.get(key)?.as_str()?.parse::<Encoding>().ok();
    match (parse_type("dtype"), parse_type("astype")) {
        (Some(encoding), stored) if stored.is_none_or(|stored| stored == encoding) => {
            Ok(Codec::ArrayToArray(Arc::new(DeltaFilter {
                dtype: encoding.dtype,
                configuration,
            })))
        }
        _ => Err(PluginCreateError::Other(format!(
            "the delta filter must have a numeric dtype and the same astype, but it has {}",
            serde_json::json!(configuration)
        ))),
    }
}

/// Replaces each element of `bytes` with the sum of the elements up to it.
fn accumulate<T: Pod>(bytes: &mut [u8], add: impl Fn(T, T) -> T) {
    let mut sum = T::zeroed();
    for element in bytes.chunks_exact_mut(size_of::<T>()) {
        sum = add(sum, pod_read_unaligned(element));
        element.copy_from_slice(bytes_of(&sum));
    }
}

impl ExtensionName for DeltaFilter {
    fn name(&self, _: ZarrVersion) -> Option<Cow<'static, str>> {
        Some(V3_NAME.into())
    }
}

impl CodecTraits for DeltaFilter {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn configuration(&self, _: ZarrVersion, _: &CodecMetadataOptions) -> Option<Configuration> {
        Some(self.configuration.clone())
    }

    fn partial_decoder_capability(&self) -> PartialDecoderCapability {
        PartialDecoderCapability {
            partial_read: false,
            partial_decode: false,
        }
    }

    fn partial_encoder_capability(&self) -> PartialEncoderCapability {
        PartialEncoderCapability {
            partial_encode: false,
        }
    }
}

impl ArrayCodecTraits for DeltaFilter {
    fn recommended_concurrency(
        &self,
        _: &[NonZeroU64],
        _: &DataType,
    ) -> Result<RecommendedConcurrency, CodecError> {
        Ok(RecommendedConcurrency::new_maximum(1))
    }
}

impl ArrayToArrayCodecTraits for DeltaFilter {
    fn into_dyn(self: Arc<Self>) -> Arc<dyn ArrayToArrayCodecTraits> {
        self
    }

    fn encoded_data_type(&self, data_type: &DataType) -> Result<DataType, CodecError> {
        Ok(data_type.clone())
    }

    fn encoded_fill_value(&self, _: &DataType, fill: &FillValue) -> Result<FillValue, CodecError> {
        Ok(fill.clone())
    }

    fn encode<'a>(
        &self,
        _: ArrayBytes<'a>,
        _: &[NonZeroU64],
        _: &DataType,
        _: &FillValue,
        _: &CodecOptions,
    ) -> Result<ArrayBytes<'a>, CodecError> {
        Err(CodecError::Other("corral does not write Zarr".to_owned()))
    }

    fn decode<'a>(
        &self,
        bytes: ArrayBytes<'a>,
        _: &[NonZeroU64],
        _: &DataType,
        _: &FillValue,
        _: &CodecOptions,
    ) -> Result<ArrayBytes<'a>, CodecError> {
        let mut bytes = bytes.into_fixed()?.into_owned();
        match self.dtype {
            Dtype::Int8 | Dtype::Uint8 => accumulate(&mut bytes, u8::wrapping_add),
            Dtype::Int16 | Dtype::Uint16 => accumulate(&mut bytes, u16::wrapping_add),
            Dtype::Int32 | Dtype::Uint32 => accumulate(&mut bytes, u32::wrapping_add),
            Dtype::Int64 | Dtype::Uint64 => accumulate(&mut bytes, u64::wrapping_add),
            Dtype::Float32 => accumulate(&mut bytes, f32::add),
            Dtype::Float64 => accumulate(&mut bytes, f64::add),
        }
        Ok(ArrayBytes::new_flen(bytes))
    }
}
