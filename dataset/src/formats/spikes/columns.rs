//! Finds the label, time, well and trial columns of a table with one spike per row.

use crate::table::split_words;
use crate::time::TimeUnit;

/// From the finest to the coarsest. Units are often numbered within an electrode.
const LABEL_WORDS: [&str; 12] = [
    "unit",
    "cluster",
    "neuron",
    "cell",
    "label",
    "electrode",
    "channel",
    "chan",
    "ch",
    "tetrode",
    "shank",
    "probe",
];
/// Wells are separate recordings that were made at the same time.
const WELL_WORDS: [&str; 1] = ["well"];
/// Columns that tell apart recordings that were made at different times, from coarse to fine.
const SESSION_WORDS: [&str; 10] = [
    "experiment",
    "subject",
    "animal",
    "plate",
    "div",
    "day",
    "session",
    "recording",
    "file",
    "filename",
];
const TRIAL_WORDS: [&str; 5] = ["trial", "sweep", "repetition", "epoch", "segment"];
/// Trials may be numbered within each value of these columns.
const TRIAL_CONTEXT_WORDS: [&str; 5] = ["run", "block", "condition", "stimulus", "stim"];
/// Without a trial column, each value of these columns is a trial.
const RUN_WORDS: [&str; 2] = ["run", "block"];
/// Words that may accompany a trial word.
const NUMBER_WORDS: [&str; 7] = ["id", "number", "num", "no", "nr", "index", "idx"];
/// Words that may accompany a well, session or context word, besides the [`NUMBER_WORDS`].
const NAME_WORDS: [&str; 2] = ["label", "name"];
/// Used only if no heading has one of the [`LABEL_WORDS`], because these may identify single spikes.
const FALLBACK_LABEL_WORDS: [&str; 3] = ["name", "train", "id"];
const TIME_WORDS: [&str; 4] = ["time", "timestamp", "spiketime", "t"];
/// After a time word, these introduce its origin, as in `time_from_stim`.
const ORIGIN_PREPOSITIONS: [&str; 8] = [
    "from", "since", "after", "within", "relative", "rel", "re", "wrt",
];
/// Before a time word, these accompany its origin, as in `stim_aligned_time`.
const ALIGNMENT_WORDS: [&str; 6] = ["aligned", "locked", "peri", "post", "relative", "rel"];
/// A column with one of these words is neither a label nor a spike time.
const EXCLUDED_WORDS: [&str; 10] = [
    "type", "group", "quality", "trial", "stim", "stimulus", "start", "stop", "end", "duration",
];

#[derive(Default)]
pub struct SpikeColumns {
    /// The columns that together identify a train, the finest first.
    pub label_columns: Vec<usize>,
    pub time_column: usize,
    /// Whether the time's heading names its origin, as `time_from_stim` does.
    pub is_relative_time: bool,
    pub well_column: Option<usize>,
    /// The columns that together identify a plate or session, the coarsest first.
    pub session_columns: Vec<usize>,
    /// The columns that together identify a trial. The first is its number.
    pub trial_columns: Vec<usize>,
}

impl SpikeColumns {
    /// Returns `None` unless `cells` are headings that name both a label and a time.
    pub fn from_header(cells: &[&str]) -> Option<Self> {
        // Headings with digits, such as "unit 1" and "unit 2", belong to one column per channel.
        let mut headings: Vec<Heading> = cells
            .iter()
            .enumerate()
            .filter(|(_, text)| !text.contains(char::is_numeric))
            .map(|(column, text)| Heading::new(column, text))
            .collect();
        let mut trial_columns = find_trial_columns(&headings);
        let run_columns = find_named_columns(&headings, &RUN_WORDS);
        let context_columns = find_named_columns(&headings, &TRIAL_CONTEXT_WORDS);
        let well_column = find_named_columns(&headings, &WELL_WORDS).pop();
        let session_columns = find_named_columns(&headings, &SESSION_WORDS);
        let plate_column = find_named_columns(&headings, &["plate"]).pop();
        headings.retain(|heading| !heading.has_any_word(&EXCLUDED_WORDS));

        let time_heading = headings
            .iter()
            .filter(|heading| heading.has_any_word(&TIME_WORDS))
            .min_by_key(|heading| (heading.is_relative_time, !heading.has_word("spike")))
            .or_else(|| headings.iter().find(|heading| heading.is_time_unit()))?;
        let time_column = time_heading.column;
        let is_relative_time = time_heading.is_relative_time;
        if trial_columns.is_empty() {
            // Times that count from a stimulus restart with each stimulus too.
            let is_stimulus_locked = time_heading.text.to_lowercase().contains("stim");
            trial_columns = if is_relative_time && is_stimulus_locked {
                context_columns
            } else {
                run_columns
            };
        }

        headings.retain(|heading| heading.column != time_column && heading.is_generic());
        let find_column = |word: &str| {
            Some(
                headings
                    .iter()
                    .find(|heading| heading.has_word(word))?
                    .column,
            )
        };
        let mut label_columns: Vec<usize> =
            LABEL_WORDS.into_iter().filter_map(find_column).collect();
        label_columns.dedup();
        if label_columns.is_empty() {
            label_columns.extend(FALLBACK_LABEL_WORDS.into_iter().find_map(find_column));
        }
        let mut columns = Self {
            label_columns,
            time_column,
            is_relative_time,
            well_column,
            session_columns,
            trial_columns,
        };
        // With no finer label, each well or plate is one train.
        if columns.label_columns.is_empty() {
            let column = columns.well_column.take().or(plate_column)?;
            columns.session_columns.retain(|&other| other != column);
            columns.label_columns.push(column);
        }
        Some(columns)
    }
}

/// Returns at most one column for each of `words`. `Well Label` is preferred to `Well ID`.
fn find_named_columns(headings: &[Heading], words: &[&str]) -> Vec<usize> {
    let find_column = |word: &&str| {
        let matches = headings.iter().filter(|heading| {
            heading.has_word(word) && heading.has_only_words(&[words, &NUMBER_WORDS, &NAME_WORDS])
        });
        let best = matches.min_by_key(|heading| heading.has_any_word(&NUMBER_WORDS))?;
        Some(best.column)
    };
    let mut columns: Vec<usize> = words.iter().filter_map(find_column).collect();
    columns.dedup();
    columns
}

/// A trial is identified by its number, or else by its start time.
fn find_trial_columns(headings: &[Heading]) -> Vec<usize> {
    let mut candidates = headings
        .iter()
        .filter(|heading| heading.has_any_word(&TRIAL_WORDS));
    let mut columns: Vec<usize> = candidates
        .clone()
        .filter(|heading| heading.has_only_words(&[&TRIAL_WORDS, &NUMBER_WORDS]))
        .map(|heading| heading.column)
        .collect();
    if columns.is_empty() {
        let start = candidates.find(|heading| heading.has_word("start"));
        columns.extend(start.map(|heading| heading.column));
    }
    if !columns.is_empty() {
        columns.extend(find_named_columns(headings, &TRIAL_CONTEXT_WORDS));
    }
    columns
}

struct Heading<'a> {
    column: usize,
    text: &'a str,
    /// Without the words that name the origin of a time.
    words: Vec<String>,
    is_relative_time: bool,
}

impl<'a> Heading<'a> {
    fn new(column: usize, text: &'a str) -> Self {
        let mut words = split_words(text);
        let find_word = |expected: &[&str]| {
            words
                .iter()
                .position(|word| expected.contains(&word.as_str()))
        };
        let origin_words = match find_word(&TIME_WORDS) {
            Some(time_index) => {
                match (find_word(&ORIGIN_PREPOSITIONS), find_word(&ALIGNMENT_WORDS)) {
                    (Some(index), _) if index > time_index => index..words.len(),
                    (_, Some(index)) if index < time_index => 0..time_index,
                    _ => 0..0,
                }
            }
            None => 0..0,
        };
        let is_relative_time = words.drain(origin_words).count() > 0;
        Self {
            column,
            text,
            words,
            is_relative_time,
        }
    }

    /// Also matches the plural.
    fn has_word(&self, expected: &str) -> bool {
        self.words
            .iter()
            .any(|word| word == expected || word.strip_suffix('s') == Some(expected))
    }

    fn has_any_word(&self, expected: &[&str]) -> bool {
        expected.iter().any(|word| self.has_word(word))
    }

    /// Returns whether the heading names a time by its unit alone, as `ms` does.
    fn is_time_unit(&self) -> bool {
        TimeUnit::from_heading(self.text).is_some()
            && self.words != ["index"]
            && !self.has_any_word(&LABEL_WORDS)
            && !self.has_any_word(&WELL_WORDS)
            && !self.has_any_word(&SESSION_WORDS)
            && !self.has_any_word(&TRIAL_WORDS)
    }

    /// "cell ID" is generic. "cell A" is not: it is one channel of a signal.
    fn is_generic(&self) -> bool {
        self.has_only_words(&[
            &LABEL_WORDS,
            &FALLBACK_LABEL_WORDS,
            &NUMBER_WORDS,
            &["spike"],
        ])
    }

    /// Returns whether each word, or its singular, is in one of `vocabularies`.
    fn has_only_words(&self, vocabularies: &[&[&str]]) -> bool {
        self.words.iter().all(|word| {
            let singular = word.strip_suffix('s').unwrap_or(word);
            let mut known_words = vocabularies.iter().copied().flatten();
            known_words.any(|known| known == word || *known == singular)
        })
    }
}
