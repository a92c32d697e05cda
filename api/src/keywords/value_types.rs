//! Finds the Python type of each option's value. The types are defined in `python/corral/_types.py`.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::Arg;
use corral_dataset::IndexList;
use corral_jobs::correlate::MeasureKind;

use super::schemas::{find_schema, format_keyword};

/// The flags whose file may be replaced by an array, a DataFrame or an image.
const TABLE_FLAGS: [&str; 8] = [
    "atlas",
    "atlas-labels",
    "confounds",
    "events",
    "layout",
    "manifest",
    "mask",
    "ranges",
];

/// Returns the name of the Python type of one value, for each keyword of `command`. The type
/// determines the unit that a quantity is converted to.
pub fn list_value_types(command: &str) -> Result<BTreeMap<String, &'static str>> {
    let options = find_schema(command)?.get_arguments();
    let types =
        options.filter_map(|option| Some((format_keyword(option)?, get_value_type(option))));
    Ok(types.collect())
}

/// Returns the name of the Python type of one value of `option`. A value name that is not listed
/// here gives `Value`, which accepts no quantity.
pub(super) fn get_value_type(option: &Arg) -> &'static str {
    if !option.get_action().takes_values() {
        return "bool";
    }
    let integer_types = [
        TypeId::of::<i16>(),
        TypeId::of::<u8>(),
        TypeId::of::<u32>(),
        TypeId::of::<u64>(),
        TypeId::of::<usize>(),
    ];
    let rust_type = option.get_value_parser().type_id();
    match get_value_name(option) {
        _ if TABLE_FLAGS.contains(&option.get_long().unwrap_or_default()) => "Table",
        _ if integer_types.iter().any(|&id| rust_type == id) => "Integer",
        _ if rust_type == TypeId::of::<PathBuf>() => "AnyPath",
        _ if rust_type == TypeId::of::<IndexList>() || option.get_id() == "states" => "Indices",
        "LENGTH" => "Length",
        "TIME" | "SECONDS" | "START,END" => "Time",
        "HZ" | "F1,F2,F3,F4" => "Frequency",
        "LOW-HIGH" => "FrequencyRange",
        "[NAME=]LOW-HIGH" => "Bands",
        "UM" => "Micrometres",
        "MM" | "X,Y,Z,RADIUS" => "Millimetres",
        "METRES" | "FROM,TO" | "X,Y" => "Metres",
        "M/S" => "VelocityPicks",
        "FRACTION" => "Fraction",
        "FACTOR" | "K" | "N" | "R" | "RATIO" | "VALUE" => "Real",
        "B" | "SIZE" => "Size",
        "TYPE" => "DTypeLike",
        "SHAPE" => "Taper",
        "PORT" => "Port",
        "LIST" => "Label",
        "LABELS" => "EventLabels",
        "FIELD=BYTE" | "PLATFORM=PATH" => "Assignments",
        "ADDR" | "NAME" | "SYSTEM" | "UNIT" => "str",
        _ if rust_type == TypeId::of::<String>() => "str",
        _ => "Value",
    }
}

/// Returns the words that `option` accepts, or none if its value is not one of a few words.
pub(super) fn list_choices(option: &Arg) -> Vec<String> {
    let value_name = get_value_name(option);
    if matches!(get_value_type(option), "bool" | "Integer") {
        Vec::new()
    } else if option.get_value_parser().type_id() == TypeId::of::<MeasureKind>() {
        let kinds = MeasureKind::iterate_all();
        kinds.map(|kind| kind.to_string()).collect()
    } else if value_name.contains('|') && !value_name.contains(char::is_uppercase) {
        value_name.split('|').map(str::to_owned).collect()
    } else {
        let values = option.get_possible_values();
        values
            .iter()
            .map(|value| value.get_name().to_owned())
            .collect()
    }
}

/// Returns the placeholder that the help text shows for the value of `option`.
pub(super) fn get_value_name(option: &Arg) -> &str {
    let names = option.get_value_names().unwrap_or_default();
    names.first().map_or("", |name| name.as_str())
}
