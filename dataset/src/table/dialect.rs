//! Infers a table's separator and decimal mark from a sample of its records.

use anyhow::{Result, bail};

use super::tokenizer::{Dialect, SEPARATORS, is_thousands_separator};

/// Infers both the separator and the decimal mark. Fails if commas are ambiguous.
pub fn infer_dialect(records: &[&[u8]]) -> Result<Dialect> {
    let separator = infer_separator(records);
    let mut numbers = split_all_cells(records, separator);
    numbers.retain(|cell| {
        !cell.is_empty()
            && cell
                .iter()
                .all(|byte| "0123456789+-.,eE−".as_bytes().contains(byte))
    });
    Ok(Dialect {
        separator,
        decimal_comma: infer_decimal_comma(&numbers)?,
    })
}

/// Returns the separator that yields the largest share of numbers.
pub fn infer_separator(records: &[&[u8]]) -> u8 {
    let [visible_separators @ .., space] =
        SEPARATORS.map(|separator| SeparatorScore::new(records, separator));
    // Splitting `a;b;1,5` at its decimal comma gives fewer cells, and so a larger share of numbers.
    let is_decimal_comma = |comma: &SeparatorScore| {
        comma.separator == b','
            && visible_separators.iter().any(|other| {
                other.separator != b','
                    && other.split_record_count >= comma.split_record_count
                    && other.number_count >= comma.number_count
            })
    };
    // `max_by_key` returns the last maximum. With one column all separators tie, so the first wins.
    let best = visible_separators
        .iter()
        .filter(|score| !is_decimal_comma(score))
        .rev()
        .max_by_key(|score| score.compute_rank())
        .expect("there are several separators");
    // Spaces also split a text cell such as `S 1`, which does not make it a number.
    let explains_more_cells = space.text_count < best.text_count || !best.splits_records;
    if space.compute_rank() > best.compute_rank() && explains_more_cells {
        space.separator
    } else {
        best.separator
    }
}

struct SeparatorScore {
    separator: u8,
    /// Whether it occurs in at least half of the records. A title may contain any separator.
    splits_records: bool,
    split_record_count: usize,
    number_count: usize,
    text_count: usize,
}

impl SeparatorScore {
    fn new(records: &[&[u8]], separator: u8) -> Self {
        let dialects = [false, true].map(|decimal_comma| Dialect {
            separator,
            decimal_comma,
        });
        let cells = split_all_cells(records, separator);
        let is_number = |cell: &[u8]| {
            dialects
                .iter()
                .any(|dialect| dialect.parse_number(cell).is_some())
        };
        let number_count = cells.iter().filter(|cell| is_number(cell)).count();
        let split_record_count = records
            .iter()
            .filter(|record| dialects[0].find_cell(record, 1).is_some())
            .count();
        Self {
            separator,
            splits_records: 2 * split_record_count >= records.len(),
            split_record_count,
            number_count,
            text_count: cells.len() - number_count,
        }
    }

    fn compute_rank(&self) -> (bool, usize, bool) {
        let cell_count = (self.number_count + self.text_count).max(1);
        (
            self.splits_records && self.number_count > 0,
            self.number_count * 1000 / cell_count,
            self.splits_records,
        )
    }
}

fn split_all_cells<'a>(records: &[&'a [u8]], separator: u8) -> Vec<&'a [u8]> {
    let dialect = Dialect::from_separator(separator);
    records
        .iter()
        .flat_map(|record| dialect.split_cells(record))
        .collect()
}

fn infer_decimal_comma(numbers: &[&[u8]]) -> Result<bool> {
    let has_decimal_mark = |mark: u8| {
        numbers.iter().any(|number| {
            (0..number.len())
                .any(|index| number[index] == mark && !is_thousands_separator(number, index))
        })
    };
    let Some(example) = numbers.iter().find(|number| number.contains(&b',')) else {
        return Ok(false);
    };
    if has_decimal_mark(b'.') {
        return Ok(false);
    }
    // If all numbers are like `1,234`, the two readings differ only by a constant factor.
    let all_have_one_comma = numbers
        .iter()
        .all(|number| memchr::memchr_iter(b',', number).count() == 1 && !number.contains(&b'.'));
    if has_decimal_mark(b',') || all_have_one_comma {
        return Ok(true);
    }
    bail!(
        "it has numbers such as {}, where the comma may mark decimals or thousands\n  help: save it with no thousands separators",
        String::from_utf8_lossy(example)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimal_comma_is_not_the_separator() {
        for (text, expected) in [
            ("unit;time_s\nu0;1,0219\nu1;1,1322", b';'),
            ("u0\tgood\t1,0219\nu1\tmua\t1,1322", b'\t'),
            ("rest; awake,1,3\ntask; easy,4,6", b','),
        ] {
            let records: Vec<&[u8]> = text.lines().map(str::as_bytes).collect();
            assert_eq!(infer_separator(&records), expected, "{text}");
        }
    }
}
