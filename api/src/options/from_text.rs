//! Makes serde parse an option's value as clap does, through `FromStr` or `ValueEnum`.
//!
//! The functions are for `#[serde(deserialize_with)]`. They serve types from other crates, whose
//! own `Deserialize` reads the format of `run.json` rather than the syntax of a flag.

use std::fmt::Display;
use std::str::FromStr;

use clap::ValueEnum;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Implements `Deserialize` through `FromStr` for each of the types.
macro_rules! deserialize_from_str {
    ($($type:ty),+ $(,)?) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}
pub(crate) use deserialize_from_str;

/// Deserializes an `Option<T>` through `T::from_str`.
pub fn parse_option<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.map(|text| text.parse().map_err(Error::custom))
        .transpose()
}

/// Deserializes a `Vec<T>` through `T::from_str`.
pub fn parse_list<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let items = Vec::<String>::deserialize(deserializer)?;
    items
        .iter()
        .map(|item| item.parse().map_err(Error::custom))
        .collect()
}

/// Deserializes an `Option<T>` from the name of one of the variants of `T`, in any case.
pub fn parse_variant<'de, D: Deserializer<'de>, T: ValueEnum>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let Some(text) = Option::<String>::deserialize(deserializer)? else {
        return Ok(None);
    };
    if let Ok(variant) = T::from_str(&text, true) {
        return Ok(Some(variant));
    }
    let names: Vec<String> = T::value_variants()
        .iter()
        .filter_map(T::to_possible_value)
        .map(|variant| variant.get_name().to_owned())
        .collect();
    Err(Error::custom(format!("write {}", names.join(" or "))))
}
