//! Parses a cell of a table of ranges or events: a sample index or a time.

use corral_dataset::{TimeUnit, table};

use crate::range_list::parse_record_index;

/// The start, end or length of a range or an event.
#[derive(Clone, Copy)]
pub enum Bound {
    /// A frame index, or a number of frames.
    Frames(u64),
    /// A time, or a duration.
    Seconds(f64),
}

/// How a table writes its numbers.
pub struct BoundSyntax {
    /// Whether an integer without a unit is a sample index.
    accepts_plain_samples: bool,
    /// Whether some comma in the table cannot be a thousands separator.
    has_decimal_comma: bool,
}

impl BoundSyntax {
    /// Infers the syntax from all `cells` that hold bounds.
    pub fn new<'a>(mut cells: impl Iterator<Item = &'a str>, accepts_plain_samples: bool) -> Self {
        Self {
            accepts_plain_samples,
            has_decimal_comma: cells
                .any(|cell| cell.contains(',') && !table::may_have_thousands_comma(cell)),
        }
    }

    /// The unit of `text` is its own suffix, or else `column_unit`, or else samples.
    pub fn parse_bound(&self, text: &str, column_unit: Option<TimeUnit>) -> Result<Bound, String> {
        if table::may_have_thousands_comma(text) && !self.has_decimal_comma {
            return Err(format!(
                "the comma in {text} may mark decimals or thousands\n  help: write a decimal point, and no thousands separator"
            ));
        }
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = match &text[number.len()..] {
            "" => column_unit,
            suffix => suffix.parse().ok(),
        };
        let number = number.trim();
        // `10.0` is how programs write seconds, so it needs a unit.
        let is_plain_integer = number == text && !number.contains(['.', ',']);
        match (unit, table::parse_number(number)) {
            (Some(TimeUnit::PerSecond(units_per_second)), Some(value)) => {
                Ok(Bound::Seconds(value / units_per_second))
            }
            (Some(TimeUnit::Samples), _) => parse_record_index(number).map(Bound::Frames),
            (None, _)
                if self.accepts_plain_samples
                    && is_plain_integer
                    && let Ok(frame) = parse_record_index(number) =>
            {
                Ok(Bound::Frames(frame))
            }
            (_, None) if unit.is_some() || number.is_empty() => {
                Err(format!("{text:?} is not a number"))
            }
            _ => Err(format!(
                "{text:?} is not clearly a sample or a time\n  \
                 help: write times as 1.5s, or under a header such as start_s,end_s; \
                 and samples under start_sample,end_sample"
            )),
        }
    }
}
