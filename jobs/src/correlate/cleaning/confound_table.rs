//! Reads a `--confounds` table: fMRIPrep's, corral's `motion.csv`, or any with a row for each sample.

use std::path::Path;

use anyhow::Result;
use corral_common::{bail_usage, format_count};
use corral_dataset::table::{is_missing, parse_number, parse_rows};
use corral_fmri::{Motion, compute_framewise_displacements};
use corral_results::fmri::{DISPLACEMENT_COLUMN, MOTION_COLUMNS};
use glob::Pattern;

/// fMRIPrep's motion parameters, in millimetres and radians.
const FMRIPREP_MOTION_COLUMNS: [&str; 6] =
    ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"];
/// The default confounds besides the motion parameters, in a table that has those.
const OTHER_DEFAULT_PATTERNS: [&str; 3] = ["white_matter", "csf", "non_steady_state_outlier*"];
/// The columns that number the rows, which no pattern selects.
const INDEX_COLUMNS: [&str; 4] = ["", "Unnamed: 0", "volume", "time_s"];
/// The value of `--confound-columns` that selects nothing.
const NO_COLUMNS: &str = "none";

/// A table with one row for each frame of the recording. Cells are parsed only if they are used.
pub struct ConfoundTable<'a> {
    path: &'a Path,
    /// The headings, or else the columns' indices.
    names: Vec<String>,
    /// Each row's line number and cells.
    rows: Vec<(usize, Vec<&'a str>)>,
}

impl<'a> ConfoundTable<'a> {
    /// Parses `text`, the contents of `path`, for a recording of `frame_count` frames.
    pub fn parse(path: &'a Path, text: &'a str, frame_count: u64) -> Result<Self> {
        let mut leading_rows = Vec::from_iter(parse_rows(text));
        let first_data_row = leading_rows
            .iter()
            .position(|(_, cells)| is_data_row(cells));
        let mut rows = leading_rows.split_off(first_data_row.unwrap_or(leading_rows.len()));
        if rows.len() as u64 == frame_count + 1 && is_numbered_header(&rows[0].1) {
            leading_rows.push(rows.remove(0));
        }
        if rows.len() as u64 != frame_count {
            bail_usage!(
                "--confounds needs a row for each sample, but {} has {} of numbers, and the recording has {}\n  \
                 help: give the table of this recording, with the rows before any --start too",
                path.display(),
                format_count(rows.len() as u64, "row"),
                format_count(frame_count, "sample")
            );
        }
        let names: Vec<String> = match leading_rows.last() {
            Some((_, header)) => header.iter().map(|&name| name.to_owned()).collect(),
            None => (0..rows[0].1.len())
                .map(|index| index.to_string())
                .collect(),
        };
        for (line_number, cells) in &rows {
            let extra_cells = cells.get(names.len()..).unwrap_or_default();
            if extra_cells.iter().any(|cell| !cell.is_empty()) {
                bail_usage!(
                    "line {line_number} of {} has {} cells, but the table has {}",
                    path.display(),
                    cells.len(),
                    format_count(names.len() as u64, "column")
                );
            }
        }
        Ok(Self { path, names, rows })
    }

    /// Returns the name and the values of each column that `patterns` select, or of the default ones.
    pub fn read_confounds(&self, patterns: &[String]) -> Result<Vec<(String, Vec<f64>)>> {
        let mut columns = Vec::new();
        match patterns {
            [] => columns = self.list_default_columns(),
            [only] if only.eq_ignore_ascii_case(NO_COLUMNS) => {}
            _ => {
                for pattern in patterns {
                    columns.extend(self.require_columns(pattern.trim())?);
                }
            }
        }
        columns.sort_unstable();
        columns.dedup();
        let read_named =
            |column: usize| Ok((self.names[column].clone(), self.read_column(column)?));
        columns.into_iter().map(read_named).collect()
    }

    /// Returns each frame's framewise displacement in millimetres: from its column, or else from
    /// the motion parameters.
    pub fn read_displacements(&self) -> Result<Vec<f64>> {
        if let Some(column) = self.find_column(DISPLACEMENT_COLUMN) {
            let mut displacements = self.read_column(column)?;
            if is_missing(self.get_cell(0, column)) {
                displacements[0] = 0.0;
            }
            return Ok(displacements);
        }
        let Some((columns, degrees_per_unit)) = self.find_motion_columns() else {
            bail_usage!(
                "--scrub needs the column {DISPLACEMENT_COLUMN}, or the six motion parameters, and {} has neither\n  \
                 help: give fMRIPrep's table, or the motion.csv of `corral fmri --align`",
                self.path.display()
            );
        };
        let mut motions = vec![Motion::default(); self.rows.len()];
        for (index, column) in columns.into_iter().enumerate() {
            let scale = if index < 3 { 1.0 } else { degrees_per_unit };
            for (motion, value) in motions.iter_mut().zip(self.read_column(column)?) {
                motion[index] = value * scale;
            }
        }
        Ok(compute_framewise_displacements(&motions))
    }

    fn find_column(&self, name: &str) -> Option<usize> {
        self.names
            .iter()
            .position(|other| other.eq_ignore_ascii_case(name))
    }

    /// Returns the columns of the translations and the rotations, and the unit of the latter.
    fn find_motion_columns(&self) -> Option<(Vec<usize>, f64)> {
        let conventions = [
            (MOTION_COLUMNS, 1.0),
            (FMRIPREP_MOTION_COLUMNS, 1_f64.to_degrees()),
        ];
        conventions
            .into_iter()
            .find_map(|(names, degrees_per_unit)| {
                let columns = names.iter().map(|name| self.find_column(name));
                Some((columns.collect::<Option<_>>()?, degrees_per_unit))
            })
    }

    fn list_default_columns(&self) -> Vec<usize> {
        let Some((mut columns, _)) = self.find_motion_columns() else {
            let mut columns = self.match_columns("*");
            let displacement_column = self.find_column(DISPLACEMENT_COLUMN);
            columns.retain(|&column| {
                let mut cells = (0..self.rows.len()).map(|row| self.get_cell(row, column));
                Some(column) != displacement_column
                    && cells.any(|cell| parse_number(cell).is_some())
            });
            return columns;
        };
        for pattern in OTHER_DEFAULT_PATTERNS {
            columns.extend(self.match_columns(pattern));
        }
        columns
    }

    fn match_columns(&self, pattern: &str) -> Vec<usize> {
        let glob = Pattern::new(pattern).unwrap_or_default();
        let is_match = |&column: &usize| {
            let name = self.names[column].as_str();
            name == pattern || (glob.matches(name) && !INDEX_COLUMNS.contains(&name))
        };
        (0..self.names.len()).filter(is_match).collect()
    }

    fn require_columns(&self, pattern: &str) -> Result<Vec<usize>> {
        let columns = self.match_columns(pattern);
        if columns.is_empty() {
            let names = self.names.iter();
            let nearest = names.min_by_key(|name| strsim::levenshtein(name, pattern));
            bail_usage!(
                "--confound-columns has {pattern:?}, which matches no column of {}\n  help: the most similar is {:?}",
                self.path.display(),
                nearest.map_or("", String::as_str)
            );
        }
        Ok(columns)
    }

    fn get_cell(&self, row: usize, column: usize) -> &str {
        self.rows[row].1.get(column).copied().unwrap_or_default()
    }

    /// A difference between samples has no first value. It takes the second, as in nilearn.
    fn read_column(&self, column: usize) -> Result<Vec<f64>> {
        let read_value = |row: usize| {
            let lacks_first = row == 0 && is_missing(self.get_cell(0, column));
            let row = if lacks_first { 1 } else { row };
            let cell = self.get_cell(row, column);
            match parse_number(cell) {
                Some(value) => Ok(value),
                None => bail_usage!(
                    "line {} of {} has {cell:?} instead of a number in the column {:?}\n  \
                     help: only the first row may lack a value; --confound-columns selects other columns",
                    self.rows[row].0,
                    self.path.display(),
                    self.names[column]
                ),
            }
        };
        (0..self.rows.len()).map(read_value).collect()
    }
}

/// Returns whether at least half of the cells that are not empty are numbers or missing values.
fn is_data_row(cells: &[&str]) -> bool {
    let filled = cells.iter().filter(|cell| !cell.is_empty());
    let is_value = |cell: &&&str| is_missing(cell) || parse_number(cell).is_some();
    2 * filled.clone().filter(is_value).count() >= filled.count()
}

/// Returns whether `cells` are pandas's default headings: 0, 1 and so on.
fn is_numbered_header(cells: &[&str]) -> bool {
    let mut headings = cells.iter().filter(|cell| !cell.is_empty()).enumerate();
    headings.all(|(index, cell)| cell.parse() == Ok(index))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FMRIPREP_TABLE: &str = "\
        csf\tcsf_derivative1\ttrans_x\ttrans_y\ttrans_z\trot_x\trot_y\trot_z\ta_comp_cor_00\n\
        5\tn/a\t0\t0\t0\t0\t0\t0\tn/a\n\
        7\t2\t0.1\t-0.2\t0\t0.01\t0\t0\tn/a\n\
        4\t-3\t0.1\t-0.2\t0\t0.01\t0\t-0.002\tn/a\n";

    fn read_confounds(text: &str, patterns: &str) -> Result<Vec<(String, Vec<f64>)>> {
        let patterns = Vec::from_iter(patterns.split_terminator(',').map(str::to_owned));
        ConfoundTable::parse(Path::new("table"), text, 3)?.read_confounds(&patterns)
    }

    #[test]
    fn default_columns_of_fmriprep_are_motion_and_tissue_signals() {
        let confounds = read_confounds(FMRIPREP_TABLE, "").unwrap();
        let names = Vec::from_iter(confounds.iter().map(|(name, _)| name.as_str()));
        assert_eq!(names, [&["csf"][..], &FMRIPREP_MOTION_COLUMNS].concat());
        let confounds = read_confounds(FMRIPREP_TABLE, "*derivative1,csf_*").unwrap();
        assert_eq!(
            confounds,
            [("csf_derivative1".to_owned(), vec![2.0, 2.0, -3.0])]
        );
        assert_eq!(read_confounds(FMRIPREP_TABLE, "none").unwrap(), []);
    }

    #[test]
    fn displacement_follows_from_rotations_in_radians() {
        let table = ConfoundTable::parse(Path::new("table"), FMRIPREP_TABLE, 3).unwrap();
        for (actual, expected) in table
            .read_displacements()
            .unwrap()
            .iter()
            .zip([0.0, 0.8, 0.1])
        {
            assert!((actual - expected).abs() < 1e-12, "{actual}");
        }
    }

    #[test]
    fn other_tables_give_all_numeric_columns_but_their_index_and_displacement() {
        for text in [
            "  1.5  2\n  3  4\n  5  6e0\n",
            "Session 1 of the study\n\na;b\n1,5;2\n3;4\n5;6\n",
            "a,b,subject\n1.5,2,s1\n3,4,s1\n5,6,s1\n",
            ",0,1\n0,1.5,2\n1,3,4\n2,5,6\n",
            "volume,a,b,framewise_displacement\n0,1.5,2,n/a\n1,3,4,0\n2,5,6,0\n",
        ] {
            let confounds = read_confounds(text, "").unwrap();
            let values = Vec::from_iter(confounds.into_iter().map(|(_, values)| values));
            assert_eq!(values, [[1.5, 3.0, 5.0], [2.0, 4.0, 6.0]], "{text}");
        }
    }

    #[test]
    fn errors_name_the_line_or_the_column() {
        for (text, patterns, expected_message) in [
            (FMRIPREP_TABLE, "a_comp*", "line 3 of table has \"n/a\""),
            (FMRIPREP_TABLE, "CSF", "the most similar is \"csf\""),
            ("a\n1\n2\n", "", "has 2 rows of numbers"),
            ("a,b\n1,2\n3,4,5\n6,7\n", "", "line 3 of table has 3 cells"),
        ] {
            let error = read_confounds(text, patterns).unwrap_err();
            assert!(error.to_string().contains(expected_message), "{error}");
        }
    }
}
