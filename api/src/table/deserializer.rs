//! A serde deserializer that fills nested options structs from one flat set of strings.
//!
//! A field that is itself a struct reads from the same set, as with clap's `flatten`. Unlike
//! `#[serde(flatten)]`, this keeps the field's name for error messages, and parses numbers from
//! strings.

use std::fmt::Display;

use serde::de::value::SeqDeserializer;
use serde::de::{DeserializeOwned, DeserializeSeed, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

/// Returns the values of the named field: none if it is not set, several if it is a list.
type FieldLookup<'a> = &'a dyn Fn(&str) -> Vec<&'a str>;

/// A value that does not parse as the type of its field.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct FieldError {
    message: String,
    /// The innermost field that was being deserialized.
    pub field_name: Option<&'static str>,
}

impl serde::de::Error for FieldError {
    fn custom<T: Display>(message: T) -> Self {
        Self {
            message: message.to_string(),
            field_name: None,
        }
    }
}

/// Builds a `T` from the strings that `get_values` returns for each of its fields.
pub fn deserialize_fields<T: DeserializeOwned>(get_values: FieldLookup) -> Result<T, FieldError> {
    T::deserialize(FieldDeserializer {
        get_values,
        values: Vec::new(),
    })
}

/// Deserializes one field, or one item of a list.
struct FieldDeserializer<'a> {
    get_values: FieldLookup<'a>,
    values: Vec<&'a str>,
}

impl<'a> FieldDeserializer<'a> {
    fn first_value(&self) -> &'a str {
        self.values.first().copied().unwrap_or_default()
    }
}

macro_rules! deserialize_numbers {
    ($($deserialize:ident => $visit:ident),+) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
            visitor.$visit(self.first_value().parse().map_err(serde::de::Error::custom)?)
        }
    )+};
}

impl<'de> Deserializer<'de> for FieldDeserializer<'_> {
    type Error = FieldError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_str(self.first_value())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_bool(!self.values.is_empty())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        if self.values.is_empty() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        let items = self.values.iter().map(|&value| Self {
            values: vec![value],
            ..self
        });
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _struct_name: &'static str,
        field_names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, FieldError> {
        visitor.visit_seq(StructFields {
            get_values: self.get_values,
            field_names: field_names.iter(),
        })
    }

    deserialize_numbers! {
        deserialize_u8 => visit_u8,
        deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_f64 => visit_f64
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 f32 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct map enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, FieldError> for FieldDeserializer<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Yields every field of a struct, in declaration order.
struct StructFields<'a> {
    get_values: FieldLookup<'a>,
    field_names: std::slice::Iter<'static, &'static str>,
}

impl<'de> SeqAccess<'de> for StructFields<'_> {
    type Error = FieldError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, FieldError> {
        let Some(&field_name) = self.field_names.next() else {
            return Ok(None);
        };
        let field = FieldDeserializer {
            get_values: self.get_values,
            values: (self.get_values)(field_name),
        };
        match seed.deserialize(field) {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(FieldError {
                field_name: error.field_name.or(Some(field_name)),
                ..error
            }),
        }
    }
}
