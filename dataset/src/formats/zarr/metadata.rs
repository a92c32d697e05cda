//! The groups and arrays of a store, and their JSON documents.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::file_names::{NODE_FILES, V2_ARRAY_FILE, V2_ATTRIBUTES_FILE, V3_FILE};
use super::store::ZarrStore;

/// A group or an array.
#[derive(Clone)]
pub struct Node {
    pub store: Arc<ZarrStore>,
    /// The start of its keys. It is empty, or ends with `/`.
    pub prefix: String,
}

impl Node {
    pub fn new_root(store: ZarrStore) -> Self {
        Self {
            store: Arc::new(store),
            prefix: String::new(),
        }
    }

    pub fn find_child(&self, name: &str) -> Option<Self> {
        let prefix = format!("{}{name}/", self.prefix);
        let exists = NODE_FILES
            .iter()
            .any(|file| self.store.contains(&format!("{prefix}{file}")));
        exists.then(|| Self {
            store: self.store.clone(),
            prefix,
        })
    }

    pub fn list_child_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self
            .store
            .list_keys(&self.prefix)
            .filter_map(|key| key.split_once('/'))
            .filter(|(_, rest)| NODE_FILES.contains(rest))
            .map(|(name, _)| name.to_owned())
            .collect();
        names.dedup();
        names
    }

    /// Returns `None` for a group.
    pub fn read_array_metadata(&self) -> Result<Option<Value>> {
        match self.read_json(V3_FILE)? {
            Some(metadata) => Ok((metadata["node_type"] != "group").then_some(metadata)),
            None => self.read_json(V2_ARRAY_FILE),
        }
    }

    /// Returns `Value::Null` if there are none.
    pub fn read_attributes(&self) -> Result<Value> {
        let attributes = match self.read_json(V3_FILE)? {
            Some(mut metadata) => metadata.get_mut("attributes").map(Value::take),
            None => self.read_json(V2_ATTRIBUTES_FILE)?,
        };
        Ok(attributes.unwrap_or_default())
    }

    fn read_json(&self, file_name: &str) -> Result<Option<Value>> {
        let key = format!("{}{file_name}", self.prefix);
        let Some(file) = self.store.open_file(&key)? else {
            return Ok(None);
        };
        let json = replace_non_finite_numbers(&file.read_text()?);
        serde_json::from_str(&json).with_context(|| format!("{key} is not valid JSON"))
    }
}

/// Replaces the bare `NaN` and `Infinity` that Python writes, and JSON forbids, with `null`.
fn replace_non_finite_numbers(json: &str) -> String {
    let mut output = String::with_capacity(json.len());
    let mut rest = json;
    while !rest.is_empty() {
        let (outside, tail) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        let tokens = ["NaN", "-Infinity", "Infinity"];
        output += &tokens.iter().fold(outside.to_owned(), |text, token| {
            text.replace(token, "null")
        });
        // The opening quote is skipped as if it were escaped.
        let mut is_escaped = true;
        let closing_index = tail.bytes().position(|byte| {
            let is_closing = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_closing
        });
        let (string, tail) = tail.split_at(closing_index.map_or(tail.len(), |index| index + 1));
        output += string;
        rest = tail;
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_finite_numbers_are_replaced_only_outside_strings() {
        assert_eq!(
            replace_non_finite_numbers(r#"{"NaN\"NaN\\": [NaN, -Infinity, "", "NaN"], "é"#),
            r#"{"NaN\"NaN\\": [null, null, "", "NaN"], "é"#
        );
    }
}
