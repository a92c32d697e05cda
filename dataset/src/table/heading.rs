//! The words and units in column headings.

/// Returns the text of a cell on one line. A doubled quote stands for a quote.
pub fn unescape_cell(cell: &str) -> String {
    let lines: Vec<&str> = cell
        .split(['\n', '\r'])
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    lines.join(" ").replace("\"\"", "\"")
}

/// Splits a heading into lowercase words: `spikeTime (ms)` gives `spike`, `time` and `ms`.
pub fn split_words(heading: &str) -> Vec<String> {
    let characters: Vec<char> = heading.chars().collect();
    let is_same_word = |left: &char, right: &char| {
        left.is_alphabetic() == right.is_alphabetic()
            && !(left.is_lowercase() && right.is_uppercase())
    };
    characters
        .chunk_by(is_same_word)
        .filter(|word| word[0].is_alphabetic())
        .map(|word| String::from_iter(word).to_lowercase())
        .collect()
}

/// Returns whether `heading` is the lowercase `name`, in any case and with an optional unit:
/// `X (µm)` matches `x`, and `time_s` matches `time`.
pub fn heading_matches(heading: &str, name: &str) -> bool {
    parse_heading_unit(heading, name).is_some()
}

/// Returns the possibly empty unit after `name`, or `None` if `heading` does not match `name`.
pub fn parse_heading_unit(heading: &str, name: &str) -> Option<String> {
    let heading = heading.trim().to_lowercase();
    let suffix = heading.strip_prefix(name)?;
    if suffix.starts_with(char::is_alphanumeric) {
        return None;
    }
    Some(
        suffix
            .trim_matches(|c: char| !c.is_alphanumeric())
            .to_owned(),
    )
}

/// Splits `Fp1 (uV)` or `Fp1 [uV]` into `Fp1` and `uV`.
pub fn split_bracketed_suffix(heading: &str) -> Option<(&str, &str)> {
    [('(', ')'), ('[', ']')]
        .into_iter()
        .find_map(|(open, close)| {
            let (name, suffix) = heading.trim().strip_suffix(close)?.rsplit_once(open)?;
            Some((name.trim(), suffix.trim()))
        })
}
