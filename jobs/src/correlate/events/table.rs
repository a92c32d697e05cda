//! Reads a text table of events, such as a BIDS `events.tsv` or a spreadsheet.

use corral_dataset::{Finding, FindingKind, TimeUnit, table};

use super::columns::EventColumns;
use crate::correlate::bound::{Bound, BoundSyntax};
use crate::range_table::{is_numeric, parse_label};

const SECONDS: TimeUnit = TimeUnit::PerSecond(1.0);
/// The label of every event in a table that has no labels.
const DEFAULT_LABEL: &str = "event";
const UNIT_HELP: &str = "name the column with its unit, such as onset_s, onset_ms or sample";

/// A one-based line number and the cells of that line.
type Line<'t> = (usize, Vec<&'t str>);

/// An event of a table or of the recording.
pub struct ListedEvent {
    /// The one-based line or row of the table.
    pub line_number: usize,
    /// `None` if the cell is missing.
    pub label: Option<String>,
    /// `None` if the cell is missing.
    pub onset: Option<Bound>,
    /// `None` if the cell is missing. An invalid cell is an error only if the duration is needed.
    pub duration: Result<Option<Bound>, String>,
    /// The cell that names the event's segment, if the table has those.
    pub segment: Option<String>,
}

/// The events of a table, in its order.
#[derive(Default)]
pub struct EventTable {
    /// One for each row.
    pub events: Vec<ListedEvent>,
    /// Whether the times count from the first sample, as in BIDS, and not on the file's clock.
    pub is_bids: bool,
    /// The heading of the labels, if there is one.
    pub label_heading: Option<String>,
    /// What was left out or assumed.
    pub findings: Vec<Finding>,
}

/// A column of times.
#[derive(Clone, Copy)]
struct TimeColumn {
    index: usize,
    /// The unit that the header states.
    unit: Option<TimeUnit>,
}

/// A table whose header is known, and whose values are not parsed yet.
struct TableBody<'t> {
    columns: EventColumns,
    onset_index: usize,
    /// The row of units below the header, or no cells.
    unit_cells: Vec<&'t str>,
    lines: Vec<Line<'t>>,
}

impl EventTable {
    /// Parses `text`, with the labels in `label_heading` if that is set.
    pub fn parse(text: &str, label_heading: Option<&str>) -> Result<Self, String> {
        let mut body = TableBody::find(text)?;
        let mut event_table = Self::default();
        if let Some(line_number) = body.remove_footer() {
            let message = format!("the footer of --events is left out, from line {line_number}");
            event_table.add_finding(FindingKind::ExcludedData, message);
        }
        body.check_row_lengths()?;

        let mut onset = body.describe_time_column(body.onset_index)?;
        let duration_index = body.columns.find_duration();
        let length = duration_index.or(body.columns.find_end());
        let length = length.map(|index| body.describe_time_column(index));
        let length = length.transpose()?;
        let onset_heading = &body.columns.headings[onset.index];
        event_table.is_bids = onset_heading.eq_ignore_ascii_case("onset");
        if event_table.is_bids {
            onset.unit.get_or_insert(SECONDS);
        } else if onset.unit.is_none() && body.has_plain_times() {
            body.check_seconds()?;
            onset.unit = Some(SECONDS);
            let message = "the times in --events have no unit, and are taken to be in seconds";
            event_table.add_finding(FindingKind::Assumption, message.to_owned());
        }
        let label_index = body.find_label_column(label_heading)?;
        event_table.label_heading = label_index.map(|index| body.columns.headings[index].clone());

        let time_columns = [Some(onset), length].into_iter().flatten();
        let time_cells = time_columns.flat_map(|column| body.list_cells(column.index));
        if matches!(onset.unit, Some(TimeUnit::PerSecond(2.0..))) {
            check_decimal_points(time_cells.clone())?;
        }
        let syntax = BoundSyntax::new(time_cells, false);
        let segment_index = body.columns.find_segment();
        for (line_number, cells) in &body.lines {
            let parse_time = |column: TimeColumn| match get_cell(cells, column.index) {
                cell if table::is_missing(cell) => Ok(None),
                cell => syntax
                    .parse_bound(cell, column.unit.or(onset.unit))
                    .map(Some),
            };
            let start =
                parse_time(onset).map_err(|error| format!("line {line_number}: {error}"))?;
            let mut duration = length.map_or(Ok(None), parse_time);
            if duration_index.is_none() {
                duration = duration.and_then(|end| subtract_bounds(end, start));
            }
            event_table.events.push(ListedEvent {
                line_number: *line_number,
                label: match label_index {
                    Some(index) => parse_label(get_cell(cells, index)),
                    None => Some(DEFAULT_LABEL.to_owned()),
                },
                onset: start,
                duration,
                segment: segment_index.map(|index| get_cell(cells, index).to_owned()),
            });
        }
        Ok(event_table)
    }

    fn add_finding(&mut self, kind: FindingKind, message: String) {
        self.findings.push(Finding::new(kind, message));
    }
}

impl<'t> TableBody<'t> {
    /// Finds the header, which may follow a title, or be a comment as NumPy and MNE write it.
    fn find(text: &'t str) -> Result<Self, String> {
        let lines: Vec<Line> = table::parse_rows(text).collect();
        let comments = text
            .lines()
            .map_while(|line| line.trim_start().strip_prefix('#'))
            .flat_map(table::parse_rows)
            .map(|(_, cells)| (cells, &lines[..]));
        let rows = (1..).zip(&lines);
        let rows = rows.map(|(next_index, (_, cells))| (cells.clone(), &lines[next_index..]));
        let candidates = rows
            .chain(comments)
            .filter_map(|(header, lines)| Self::from_header(&header, lines));
        // A title may mention a time too, but no number is below that word.
        let starts_with_time = |body: &Self| {
            let mut cells = body.list_cells(body.onset_index);
            cells
                .find(|cell| !table::is_missing(cell))
                .is_some_and(is_numeric)
        };
        let mut first_candidate = None;
        for body in candidates {
            if starts_with_time(&body) {
                return Ok(body);
            }
            first_candidate.get_or_insert(body);
        }
        first_candidate.map_or_else(|| Self::from_headerless_lines(&lines), Ok)
    }

    /// Returns `None` unless `header` names a column of onsets.
    fn from_header(header: &[&str], lines: &[Line<'t>]) -> Option<Self> {
        if header.iter().any(|cell| is_numeric(cell)) {
            return None;
        }
        let columns = EventColumns::new(header);
        let onset_index = columns.find_onset()?;
        let mut lines = lines.to_vec();
        // Concatenated tables repeat their header.
        lines.retain(|(_, cells)| cells != header);
        // R writes no heading above its row names.
        let has_row_name = |(_, cells): &Line| {
            cells.len() == columns.headings.len() + 1
                && cells[0].parse::<u64>().is_ok()
                && cells.last().is_some_and(|cell| !cell.is_empty())
        };
        if columns.headings.len() > 1 && lines.iter().all(has_row_name) {
            for (_, cells) in &mut lines {
                cells.remove(0);
            }
        }
        let mut unit_cells = Vec::new();
        if let Some((_, cells)) = lines.first()
            && !cells.iter().any(|cell| is_numeric(cell))
            && let Ok(Some(_)) = TimeUnit::parse_unit_cell(get_cell(cells, onset_index))
        {
            unit_cells = lines.remove(0).1;
        }
        Some(Self {
            columns,
            onset_index,
            unit_cells,
            lines,
        })
    }

    /// Accepts a time on each line, with a label in text before or after it. A second number could
    /// be a duration, an end or a code.
    fn from_headerless_lines(lines: &[Line<'t>]) -> Result<Self, String> {
        let header: &[&str] = match lines.first().map(|(_, cells)| &cells[..]) {
            None => return Err("it lists no events".to_owned()),
            Some([time]) if is_numeric(time) => &["time"],
            Some([time, label]) if is_numeric(time) && !is_numeric(label) => &["time", "label"],
            Some([label, time]) if is_numeric(time) && !is_numeric(label) => &["label", "time"],
            Some(_) => &[],
        };
        Self::from_header(header, lines).ok_or_else(|| {
            "it has no column of onsets\n  \
             help: start it with a header such as onset_s,duration_s,condition or sample,condition"
                .to_owned()
        })
    }

    fn list_cells(&self, index: usize) -> impl Iterator<Item = &'t str> + Clone {
        self.lines
            .iter()
            .map(move |(_, cells)| get_cell(cells, index))
    }

    /// Removes the notes and totals below the last event, and returns their first line number.
    fn remove_footer(&mut self) -> Option<usize> {
        let onset_index = self.onset_index;
        // A label such as `count` or `max` is a condition if an event above has it too.
        let first_cells: Vec<&str> = self.list_cells(0).collect();
        let is_footer_line = |(_, cells): &Line| {
            let is_total = table::is_summary_label(cells[0])
                && first_cells.iter().filter(|&&cell| cell == cells[0]).count() == 1;
            let onset = cells.get(onset_index);
            is_total || onset.is_none_or(|cell| !is_numeric(cell) && !table::is_missing(cell))
        };
        let mut first_line_number = None;
        while self.lines.len() > 1
            && let Some((line_number, _)) = self.lines.pop_if(|line| is_footer_line(line))
        {
            first_line_number = Some(line_number);
        }
        first_line_number
    }

    /// A surplus cell means that a decimal comma or a label was split, which shifts the columns.
    fn check_row_lengths(&self) -> Result<(), String> {
        let column_count = self.columns.headings.len();
        for (line_number, cells) in &self.lines {
            if let Some(cell) = cells
                .iter()
                .skip(column_count)
                .find(|cell| !cell.is_empty())
            {
                return Err(format!(
                    "line {line_number} has {cell:?} in a column that has no heading\n  \
                     help: name every column, write decimal points, and quote a label that contains the separator"
                ));
            }
        }
        Ok(())
    }

    fn describe_time_column(&self, index: usize) -> Result<TimeColumn, String> {
        let unit = match TimeUnit::parse_unit_cell(get_cell(&self.unit_cells, index)) {
            Ok(None) => TimeUnit::parse_heading(&self.columns.headings[index]),
            unit => unit,
        };
        let unit = unit.map_err(|error| format!("{error}\n  help: {UNIT_HELP}"))?;
        Ok(TimeColumn { index, unit })
    }

    /// Returns whether some onset is a number without a unit of its own.
    fn has_plain_times(&self) -> bool {
        let mut cells = self.list_cells(self.onset_index);
        cells.any(|cell| table::parse_number(cell).is_some())
    }

    /// Fails if onsets without a unit may as well be milliseconds or samples. EEGLAB's latencies are
    /// fractional samples.
    fn check_seconds(&self) -> Result<(), String> {
        let heading = &self.columns.headings[self.onset_index];
        let mut numbers = self
            .list_cells(self.onset_index)
            .filter_map(table::parse_number);
        if heading.eq_ignore_ascii_case("latency") || numbers.all(|number| number.fract() == 0.0) {
            return Err(format!(
                "its times may be in seconds, milliseconds or samples\n  help: {UNIT_HELP}"
            ));
        }
        Ok(())
    }

    /// Returns the column `heading`, or else the first that is named like labels and has any, or
    /// else the only one that holds text.
    fn find_label_column(&self, heading: Option<&str>) -> Result<Option<usize>, String> {
        let headings = &self.columns.headings;
        let list_headings = || headings.join(", ").replace(char::is_control, " ");
        if let Some(heading) = heading {
            let index = self.columns.find_heading(heading).ok_or_else(|| {
                format!(
                    "it has no column {heading:?}\n  help: its columns are {}",
                    list_headings()
                )
            })?;
            return Ok(Some(index));
        }
        let has_labels = |&index: &usize| {
            self.list_cells(index)
                .any(|cell| parse_label(cell).is_some())
        };
        if let Some(index) = self.columns.list_label_columns().find(has_labels) {
            return Ok(Some(index));
        }
        let has_text = |&index: &usize| {
            let mut cells = self.list_cells(index);
            index != self.onset_index
                && cells.any(|cell| !is_numeric(cell) && !table::is_missing(cell))
        };
        match Vec::from_iter((0..headings.len()).filter(has_text))[..] {
            [] => Ok(None),
            [index] => Ok(Some(index)),
            _ => Err(format!(
                "several columns may hold its conditions\n  \
                 help: give --condition-column one of {}",
                list_headings()
            )),
        }
    }
}

/// A cell that the row lacks is empty.
fn get_cell<'t>(cells: &[&'t str], index: usize) -> &'t str {
    cells.get(index).copied().unwrap_or_default()
}

/// Fails if every point in `cells` may separate thousands, as in `1.500` milliseconds.
fn check_decimal_points<'t>(cells: impl Iterator<Item = &'t str>) -> Result<(), String> {
    let cells = Vec::from_iter(cells.filter(|cell| cell.contains('.')));
    let is_ambiguous = |cell: &&str| table::may_have_thousands_comma(&cell.replace('.', ","));
    match cells.first() {
        Some(cell) if cells.iter().all(is_ambiguous) => Err(format!(
            "the point in {cell} may mark decimals or thousands\n  help: write the times in seconds, or as integers"
        )),
        _ => Ok(()),
    }
}

fn subtract_bounds(end: Option<Bound>, start: Option<Bound>) -> Result<Option<Bound>, String> {
    match end.zip(start) {
        None => Ok(None),
        Some((Bound::Seconds(end), Bound::Seconds(start))) => Ok(Some(Bound::Seconds(end - start))),
        Some((Bound::Frames(end), Bound::Frames(start))) if start <= end => {
            Ok(Some(Bound::Frames(end - start)))
        }
        Some(_) => Err("the end is before the onset, or in another unit".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Formats each event as `LABEL ONSET+DURATION`, with `#` before a number of frames.
    fn format_events(text: &str) -> Result<String, String> {
        let format_bound = |bound| match bound {
            Some(Bound::Seconds(seconds)) => seconds.to_string(),
            Some(Bound::Frames(frames)) => format!("#{frames}"),
            None => String::new(),
        };
        let events = EventTable::parse(text, None)?.events.into_iter();
        let events = events.map(|event| {
            let [onset, duration] = [event.onset, event.duration.unwrap()].map(format_bound);
            format!("{} {onset}+{duration}", event.label.unwrap_or_default())
        });
        Ok(Vec::from_iter(events).join("; "))
    }

    #[test]
    fn equivalent_tables_give_the_same_events() {
        for text in [
            "onset\tduration\tresponse_time\ttrial_type\n1.5\t0.5\tn/a\tgo left\n3\tn/a\t0.3\tnone\n",
            "onset\tduration\ttrial_type\tvalue\n1.5\t0.5\tn/a\tgo left\n3\tn/a\tn/a\tnone\n",
            "Event times of day 1\n\nCondition;Start (s);End (s)\ngo left;1,5;2\nnone;3;\nTotal;4,5;\n",
            "Time,Dur,Marker\nms,ms,\n1500,500,go left\nTime,Dur,Marker\n3000,,none\n\nscored blind\n",
            "# MNE-Annotations\n# onset, duration, description\n1.5,0.5,go left\n3.0,nan,none\n",
            "\"onset\" \"duration\" \"cue\"\n\"1\" 1.5 0.5 \"go left\"\n\"2\" 3 NA \"none\"\n",
            ",index,stimOnsetMs,duration,label\n0,0,1500,0.5s,go left\n1,1,3000,,none\n",
        ] {
            let actual = format_events(text);
            assert_eq!(actual.as_deref(), Ok("go left 1.5+0.5; none 3+"), "{text}");
        }
    }

    #[test]
    fn labels_durations_and_the_header_are_optional() {
        for (text, expected) in [
            ("1.5\n3\n", "event 1.5+; event 3+"),
            ("2s go\n300ms stop\n", "go 2+; stop 0.3+"),
            ("Time (ms)\n1500\n", "event 1.5+"),
            (
                "sample,previous,event_id\n250,0,1.0\n500,0,\n",
                "1 #250+;  #500+",
            ),
        ] {
            assert_eq!(format_events(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn ambiguous_table_is_refused() {
        for (text, expected) in [
            ("time,label\n1500,go\n", "seconds, milliseconds or samples"),
            (
                "latency,type\n128.5,go\n",
                "seconds, milliseconds or samples",
            ),
            ("250 0 1\n500 0 2\n", "no column of onsets"),
            ("onset\n1,5\n2,5\n", "line 2 has \"5\""),
            (
                "onset_ms;label\n500;go\n1.500;go\n",
                "decimals or thousands",
            ),
            ("onset;label\n1,500;go\n", "decimals or thousands"),
            (
                "onset,label\n1:30,go\n2,go\n",
                "line 2: \"1:30\" is not a number",
            ),
            ("onset,hand,cue\n1,left,red\n", "--condition-column"),
            ("onset (days),label\n1,go\n", "time unit \"days\""),
        ] {
            let error = format_events(text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
