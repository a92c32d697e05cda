//! The names of an atlas's regions, from `--atlas-labels`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use crate::table::{TextRow, is_missing, parse_named_columns, parse_number, parse_rows};

/// The headings of a column of region numbers, from the most to the least specific.
const NUMBER_HEADINGS: [&str; 9] = [
    "index",
    "id",
    "roi label",
    "roi_id",
    "value",
    "number",
    "key",
    "roi",
    "label",
];
/// The headings of a column of names, likewise.
const NAME_HEADINGS: [&str; 8] = [
    "name",
    "roi name",
    "roi_name",
    "region",
    "region_name",
    "label_name",
    "label",
    "labels",
];

/// Returns the name of each region number that `text` names. `numbers` are those in the atlas.
///
/// The text is a table with a header, as BIDS has; rows that start with a number and a name, as
/// FreeSurfer has; or one name on each line.
pub fn parse_atlas_labels(text: &str, numbers: &BTreeSet<i64>) -> Result<BTreeMap<i64, String>> {
    for heading in NAME_HEADINGS.into_iter().chain(NUMBER_HEADINGS) {
        if let Some(((_, header), rows)) = parse_named_columns(text, heading).split_first()
            && !header.iter().any(|cell| parse_integer(cell).is_some())
            && let Some(names) = parse_table(header, rows, numbers)?
        {
            return Ok(names);
        }
    }
    let convert_row = |(line_number, cells): (usize, Vec<&str>)| -> TextRow {
        (line_number, cells.into_iter().map(str::to_owned).collect())
    };
    let rows = Vec::from_iter(parse_rows(text).map(convert_row));
    let is_numbered = |(_, cells): &TextRow| cells.len() > 1 && parse_integer(&cells[0]).is_some();
    match rows.iter().position(is_numbered) {
        Some(first) => collect_names(&rows[first..], 0, 1),
        None => {
            let lines = text.lines().map(|line| line.trim().trim_matches('"'));
            let names = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            number_names(names.collect(), numbers)
        }
    }
}

fn parse_integer(cell: &str) -> Option<i64> {
    let number = parse_number(cell)?;
    (number.fract() == 0.0).then_some(number as i64)
}

fn get_cell(cells: &[String], column: usize) -> &str {
    cells.get(column).map_or("", String::as_str)
}

/// Returns `None` if `header` has no column of names, or if it is a row of a table without a header.
fn parse_table(
    header: &[String],
    rows: &[TextRow],
    numbers: &BTreeSet<i64>,
) -> Result<Option<BTreeMap<i64, String>>> {
    let Some((_, first_row)) = rows.first() else {
        return Ok(None);
    };
    let is_numeric = |column: usize| parse_integer(get_cell(first_row, column)).is_some();
    let find_column = |headings: &[&str], expects_numbers: bool| {
        headings.iter().find_map(|heading| {
            let mut cells = header.iter();
            let column = cells.position(|cell| cell.eq_ignore_ascii_case(heading))?;
            (is_numeric(column) == expects_numbers).then_some(column)
        })
    };
    let number_column = find_column(&NUMBER_HEADINGS, true);
    let first_text_column = (0..header.len()).find(|&column| !is_numeric(column));
    let name_column = find_column(&NAME_HEADINGS, false).or(number_column.and(first_text_column));
    let Some(name_column) = name_column else {
        return Ok(None);
    };
    // A first column without a heading has the row numbers of pandas or R, not region numbers.
    let has_leading_numbers = is_numeric(0) && !header[0].is_empty() && name_column == 1;
    let names = match number_column.or(has_leading_numbers.then_some(0)) {
        Some(number_column) => collect_names(rows, number_column, name_column)?,
        None => {
            let names = rows.iter().map(|(_, cells)| get_cell(cells, name_column));
            number_names(names.collect(), numbers)?
        }
    };
    Ok(Some(names))
}

fn collect_names(
    rows: &[TextRow],
    number_column: usize,
    name_column: usize,
) -> Result<BTreeMap<i64, String>> {
    let mut names = BTreeMap::new();
    for (line_number, cells) in rows {
        let cell = get_cell(cells, number_column);
        let Some(number) = parse_integer(cell) else {
            bail!("line {line_number} has {cell:?} instead of a region's number");
        };
        let name = get_cell(cells, name_column);
        if !is_missing(name)
            && let Some(previous) = names.insert(number, name.to_owned())
            && previous != name
        {
            bail!(
                "line {line_number} names region {number} {name:?}, but it is already {previous:?}"
            );
        }
    }
    Ok(names)
}

/// Assigns a list of `names` to the atlas's `numbers` in ascending order, or else to 1, 2 and so on.
fn number_names(mut names: Vec<&str>, numbers: &BTreeSet<i64>) -> Result<BTreeMap<i64, String>> {
    if names
        .first()
        .is_some_and(|name| name.eq_ignore_ascii_case("background"))
    {
        names.remove(0);
    }
    let owned_names = names.iter().map(|&name| name.to_owned());
    if names.len() == numbers.len() {
        return Ok(numbers.iter().copied().zip(owned_names).collect());
    }
    let last_number = numbers.last().copied().unwrap_or(0);
    ensure!(
        names.len() as i64 == last_number,
        "it lists {} names without numbers, and the atlas has {} regions, numbered up to {last_number}\n  \
         help: give a table with the columns index and name",
        names.len(),
        numbers.len()
    );
    Ok((1..).zip(owned_names).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_names(text: &str) -> Result<[String; 2]> {
        let names = parse_atlas_labels(text, &BTreeSet::from([1, 3]))?;
        Ok([1, 3].map(|number| names[&number].clone()))
    }

    #[test]
    fn tables_lookup_tables_and_lists_give_the_same_names() {
        for text in [
            "index\tname\tcolor\n3\tC\t#ff0000\n1\tA\t#00ff00\n",
            "name;id\nA;1\nC;3\n",
            ",label,structure\n0,1,A\n1,3.0,C\n",
            "ROI Label,ROI Name,R,A,S\n1,A,-26,-34,-17\n3,C,2,4,6\n",
            "parcel,name\n3,C\n1,A\n",
            "#No. Label Name:  R G B A\n0 Unknown 0 0 0 0\n1   A 70 130 180 0\n3   C 1 2 3 0\n",
            "1,A\n3,C\n",
            ",name\n0,A\n1,C\n",
            "Background\nA\nB\nC\n",
            "A\r\nC\r\n",
        ] {
            assert_eq!(parse_names(text).unwrap(), ["A", "C"], "{text}");
        }
        let names = parse_names("Frontal Pole\nTemporal Gyrus, anterior division\n").unwrap();
        assert_eq!(names, ["Frontal Pole", "Temporal Gyrus, anterior division"]);
    }

    #[test]
    fn ambiguous_names_are_errors() {
        for (text, expected_message) in [
            ("A\nB\nC\nD\n", "4 names without numbers"),
            ("index,name\n1,A\n1,B\n", "line 3 names region 1"),
            ("index,name\n1,A\nx,B\n", "line 3 has \"x\""),
        ] {
            let error = parse_names(text).unwrap_err();
            assert!(error.to_string().contains(expected_message), "{error}");
        }
    }
}
