//! Converts Python keyword arguments to option values.

use std::collections::BTreeMap;

use corral_api::table::OptionValue;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

/// Converts `keywords`, whose values the Python layer has reduced to built-in types.
pub fn extract_keywords(keywords: &Bound<PyDict>) -> PyResult<BTreeMap<String, OptionValue>> {
    let mut options = BTreeMap::new();
    for (keyword, value) in keywords {
        let keyword: String = keyword.extract()?;
        let value = extract_value(&keyword, &value)?;
        options.insert(keyword, value);
    }
    Ok(options)
}

/// Converts the value of one argument. Errors name `keyword`.
pub fn extract_value(keyword: &str, value: &Bound<PyAny>) -> PyResult<OptionValue> {
    if let Ok(boolean) = value.cast::<PyBool>() {
        Ok(OptionValue::Boolean(boolean.is_true()))
    } else if let Ok(list) = value.cast::<PyList>() {
        let items = list.iter().map(|item| format_scalar(keyword, &item));
        Ok(OptionValue::List(items.collect::<PyResult<_>>()?))
    } else if let Ok(dictionary) = value.cast::<PyDict>() {
        let mut items = Vec::new();
        for (key, item) in dictionary {
            items.push(format!("{key}={}", format_scalar(keyword, &item)?));
        }
        Ok(OptionValue::List(items))
    } else {
        Ok(OptionValue::Scalar(format_scalar(keyword, value)?))
    }
}

/// A whole `float` is formatted without a decimal point, so that `surrogates=1e3` is valid.
fn format_scalar(keyword: &str, value: &Bound<PyAny>) -> PyResult<String> {
    if value.is_instance_of::<PyString>() {
        value.extract()
    } else if value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>() {
        Ok(value.extract::<i128>()?.to_string())
    } else if value.is_instance_of::<PyFloat>() {
        let number: f64 = value.extract()?;
        if !number.is_finite() {
            return Err(PyValueError::new_err(format!(
                "{keyword} cannot be {number}"
            )));
        }
        Ok(number.to_string())
    } else {
        Err(PyValueError::new_err(format!(
            "{keyword} must be text, a number or a list of them, not {}",
            value.get_type().name()?
        )))
    }
}
