//! Numbers in lines and columns, as NumPy, pandas, R and spreadsheets save them.

use wavelane_hal::c64;

use super::entries::{shown, value};
use super::text::{Text, is_data};
use crate::error::invalid;
use crate::memory::try_push;
use crate::{Error, Result};

/// What programs write for a missing value.
const MISSING: [&str; 7] = ["na", "n/a", "n.a.", "null", "none", "missing", "<na>"];

pub(super) struct Table {
    /// Row by row, without an index column.
    pub values: Vec<c64>,
    pub width: usize,
    pub is_complex: bool,
    /// The first column counts the rows, but nothing else says that it is an index.
    pub may_have_index: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Separator {
    Blanks,
    Mark(char),
}

impl Separator {
    fn of(title: Option<&str>, row: &str) -> Self {
        let names_columns = |title: &str| title.contains(',') && !title.contains(", ");
        if row.contains(';') {
            Self::Mark(';')
        } else if Self::Mark(',').cells(row).len() > 1
            && !row.contains('\t')
            && (title.is_some_and(names_columns) || !may_be_one_number(row))
        {
            Self::Mark(',')
        } else {
            Self::Blanks
        }
    }

    /// Without quotes, and without the empty cells at the line's end.
    fn cells(self, line: &str) -> Vec<&str> {
        let mut is_quoted = false;
        let cells = line.split(|c: char| {
            is_quoted ^= c == '"';
            !is_quoted
                && if self == Self::Blanks { c.is_whitespace() } else { self == Self::Mark(c) }
        });
        let cells = cells.filter(|cell| self != Self::Blanks || !cell.is_empty());
        let mut cells: Vec<_> = cells.map(|cell| cell.trim().trim_matches('"').trim()).collect();
        while cells.len() > 1 && cells.pop_if(|cell| cell.is_empty()).is_some() {}
        cells
    }
}

/// Whether the commas may be a decimal comma, or stand between thousands.
fn may_be_one_number(row: &str) -> bool {
    let Some((before, after)) = row.split_once(',') else { return true };
    let digits = after.bytes().take_while(u8::is_ascii_digit).count();
    let is_fraction = digits > 0 && !after.contains(['.', ',']);
    is_fraction || (digits == 3 && before != "0" && !before.contains('.'))
}

/// Not a comment, a blank line or a spreadsheet's empty row.
pub(super) fn has_cells(line: &str) -> bool {
    is_data(line) && line.contains(|c: char| !c.is_whitespace() && !matches!(c, ',' | ';'))
}

/// Whether a line above the numbers is a title or names the columns, and is no damaged value.
pub(super) fn is_title(line: &str) -> bool {
    let unquoted = line.replace('"', "");
    let first = unquoted.split([' ', '\t', ',', ';']).next().unwrap_or_default();
    let is_value = number(first).is_ok() || MISSING.contains(&&*unquoted.to_lowercase());
    let is_words = first.starts_with(char::is_alphabetic)
        || (!line.contains(|c: char| c.is_ascii_digit()) && unquoted.chars().count() > 1);
    unquoted.starts_with([',', ';']) || (is_words && !is_value && !first.starts_with('#'))
}

/// A real number, or a complex one as Python and MATLAB write it.
fn number(cell: &str) -> Result<(f64, Option<f64>), String> {
    let bare = cell.strip_prefix('(').and_then(|cell| cell.strip_suffix(')')).unwrap_or(cell);
    let complex = bare.strip_suffix(['i', 'j']).and_then(|both| {
        let signs = both.rmatch_indices(['+', '-']).map(|(at, _)| at);
        let mut signs = signs.filter(|&at| !both[..at].ends_with(['e', 'E']));
        let (re, im) = both.split_at(signs.next().unwrap_or(0));
        let re = if re.is_empty() { 0.0 } else { value(&[re]).ok()? };
        Some((re, Some(value(&[im]).ok()?)))
    });
    match complex {
        Some(parts) => Ok(parts),
        None if cell.is_empty() => Err("a value is missing".to_owned()),
        None => Ok((value(&[cell])?, None)),
    }
}

impl Table {
    /// `title` is the last line above `first` that had no numbers.
    pub fn read(
        mut title: Option<String>,
        first: Option<String>,
        mut text: Text<'_>,
        length: Option<usize>,
    ) -> Result<Self> {
        let mut table =
            Self { values: Vec::new(), width: 1, is_complex: false, may_have_index: false };
        let first_row = first.clone().unwrap_or_default();
        let separator = Separator::of(title.as_deref(), &first_row);
        let (mut next, mut rows, mut counts_rows) = (first, 0, true);
        while let Some(line) = next {
            let cells = separator.cells(&line);
            // Between tabs, pandas names its index with nothing and its columns with numbers.
            if rows == 1 && cells.len() == table.width + 1 && cells[0] == "0" && line.contains('\t')
            {
                (title, rows) = (Some(String::new()), 0);
                table.values.clear();
            }
            if rows == 0 {
                table.width = cells.len();
            }
            table.push_row(&line, &cells, &text)?;
            let start = table.values[0].re;
            counts_rows &=
                (start == 0.0 || start == 1.0) && cells[0].parse() == Ok(start as usize + rows);
            rows += 1;
            if let Some(needed) = length.filter(|needed| rows > 2 * needed + 1) {
                return Err(text.error(format!(
                    "there are more values than the {needed} that the matrix needs"
                )));
            }
            next = text.next_line(has_cells)?;
        }

        if let Some(needed) = length.filter(|&needed| needed != rows) {
            let names = separator.cells(&first_row).into_iter().enumerate();
            let hint = match &title {
                None if rows == needed + 1 && { names }
                    .all(|(at, name)| name.parse() == Ok(at)) =>
                {
                    "; if pandas wrote the first line, save with header=False".to_owned()
                }
                Some(title) if rows < needed => {
                    format!("; '{}' was taken for a title", shown(title))
                }
                _ => String::new(),
            };
            return Err(Error::Length { found: rows, needed, hint });
        }
        if let Some(title) = title.as_ref().filter(|_| rows == 0) {
            return Err(text.error(format!("there are no numbers after '{}'", shown(title))));
        }
        table.settle_index(title.as_deref(), separator, counts_rows)?;
        Ok(table)
    }

    fn push_row(&mut self, line: &str, cells: &[&str], text: &Text<'_>) -> Result<()> {
        for cell in cells {
            let (re, im) = number(cell).map_err(|reason| text.error(reason))?;
            self.is_complex |= im.is_some();
            try_push(&mut self.values, c64::new(re, im.unwrap_or(0.0)))?;
        }
        let expected = match self.width {
            width if width == cells.len() => return Ok(()),
            1 => "one number".to_owned(),
            width => format!("{width} numbers"),
        };
        Err(text.error(format!("expected {expected}, and found '{}'", shown(line))))
    }

    /// Drops the first column if it is an index.
    fn settle_index(
        &mut self,
        title: Option<&str>,
        separator: Separator,
        counts_rows: bool,
    ) -> Result<()> {
        let names = title.map(|title| separator.cells(title));
        let name = names
            .as_ref()
            .map(|names| names.first().map_or_else(String::new, |name| name.to_lowercase()));
        let is_index = match name.as_deref() {
            _ if self.width == 1 => false,
            Some("re" | "real") => false,
            Some("" | "index") if !counts_rows => {
                return Err(invalid("index column", "it does not count the rows in order"));
            }
            Some("" | "index") => true,
            Some(_) => counts_rows && self.width == 2,
            None => {
                self.may_have_index = counts_rows;
                counts_rows
                    && self.width == 2
                    && (separator != Separator::Blanks || self.is_complex)
            }
        };
        if is_index {
            let (mut columns, width) = ((0..self.width).cycle(), self.width);
            self.values.retain(|_| columns.next() != Some(0));
            self.width = width - 1;
        }
        Ok(())
    }
}
