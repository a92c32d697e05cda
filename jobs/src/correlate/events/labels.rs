//! Assigns conditions to the labels that `--events` or `--conditions` select.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use corral_common::bail_usage;
use corral_dataset::format_label_counts;
use glob::Pattern;

const WILDCARDS: [char; 2] = ['*', '?'];

/// Returns the conditions of each label in `counts` that one of `selectors` matches. Without
/// selectors, each label is its own condition. `source_name` says whose labels they are.
pub fn assign_conditions<'a>(
    selectors: &'a [String],
    counts: &[(&'a str, u64)],
    source_name: &str,
) -> Result<HashMap<&'a str, BTreeSet<&'a str>>> {
    let labels: Vec<&str> = counts.iter().map(|&(label, _)| label).collect();
    if selectors.is_empty() {
        return Ok(labels
            .iter()
            .map(|&label| (label, [label].into()))
            .collect());
    }
    let mut conditions = HashMap::<_, BTreeSet<_>>::new();
    let mut unmatched_patterns = Vec::new();
    for selector in selectors {
        let (name, pattern) = match selector.split_once('=') {
            Some((name, pattern)) if !name.is_empty() && !labels.contains(&selector.as_str()) => {
                (Some(name.trim()), pattern.trim())
            }
            _ => (None, selector.as_str()),
        };
        let matches = find_labels(pattern, &labels);
        if matches.is_empty() {
            unmatched_patterns.push(pattern);
        }
        for label in matches {
            conditions
                .entry(label)
                .or_default()
                .insert(name.unwrap_or(label));
        }
    }
    // A wildcard allows for a condition that some recordings of a study lack.
    let is_required = |pattern: &str| conditions.is_empty() || !pattern.contains(WILDCARDS);
    if let Some(pattern) = unmatched_patterns
        .iter()
        .find(|pattern| is_required(pattern))
    {
        bail_usage!(
            "no event of {source_name} has the label {pattern:?}\n  help: its labels are {}",
            format_label_counts(counts)
        );
    }
    Ok(conditions)
}

/// Returns the label that equals `pattern`, or else those that match it. Spaces are then ignored,
/// and a part between slashes stands for its label, so `S1` finds `Stimulus/S  1`.
fn find_labels<'a>(pattern: &str, labels: &[&'a str]) -> Vec<&'a str> {
    if let Some(&label) = labels.iter().find(|&&label| label == pattern) {
        return vec![label];
    }
    let remove_spaces = |text: &str| text.replace(char::is_whitespace, "");
    // Brackets are common in labels, so they are not a character class.
    let Ok(pattern) = Pattern::new(&remove_spaces(pattern).replace('[', "[[]")) else {
        return Vec::new();
    };
    let is_match = |label: &&str| {
        let label = remove_spaces(label);
        pattern.matches(&label) || label.split('/').any(|part| pattern.matches(part))
    };
    labels.iter().copied().filter(is_match).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_label_takes_precedence_over_parts_and_wildcards() {
        let labels = [
            "Stimulus/S  1",
            "Stimulus/S 11",
            "go",
            "go/left",
            "tone [a]",
        ];
        for (pattern, expected) in [
            ("S1", &labels[..1]),
            ("Stimulus/S 1", &labels[..1]),
            ("S1*", &labels[..2]),
            ("go", &labels[2..3]),
            ("go*", &labels[2..4]),
            ("left", &labels[3..4]),
            ("*[a]", &labels[4..]),
            ("GO", &[]),
        ] {
            assert_eq!(find_labels(pattern, &labels), expected, "{pattern}");
        }
    }
}
