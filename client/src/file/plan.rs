//! Fits a surveyed file to a table: which field fills which column, and what must be rewritten on the way.

use std::collections::HashMap;
use std::io::Read;

use staffa_common::{DataType, Error, ErrorKind, Result};
use staffa_load::cells::show;

use super::layout::{Delimited, Layout};
use super::profile::{Reading, is_number};
use super::rewrite::Rewrite;
use super::survey::{Field, Survey};
use super::{TableColumn, is_null_word, loosely};
use crate::connection::in_backticks;
use crate::query::count_rows;
use crate::{ReadingOptions, Totals};

const TOTAL_WORDS: [&str; 9] =
    ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "totale", "totaal"];

pub struct Plan<'a> {
    survey: &'a Survey,
    /// For each field, its column's name. One that is left out has a name that is no column's.
    pub columns: Vec<String>,
    rewrite: Option<Rewrite>,
    /// What was decided for the user.
    pub notes: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn new(survey: &'a Survey, table: &[TableColumn], options: &ReadingOptions) -> Result<Self> {
        let mut plan = Self { survey, columns: Vec::new(), rewrite: None, notes: Vec::new() };
        let mut rewrite = Rewrite::default();
        if let Layout::Delimited(delimited) = &survey.layout {
            plan.notes.clone_from(&delimited.notes);
            if survey.blank_rows > 0 {
                plan.notes.push(format!("skipped {} with nothing but separators", count_rows(survey.blank_rows)));
            }
            rewrite.dropped_line = totals_line(survey, options).map_err(|error| error.at(survey.name()))?;
            // Where every field is in quotes, they cannot be what sets the text NA apart from NULL.
            let any = |has: fn(&Field) -> bool| survey.fields.iter().any(has);
            if any(|field| field.profile.has_quoted_null) && !any(|field| field.profile.has_bare) {
                rewrite.quoted_null.clone_from(&survey.null_text);
            }
        }
        let columns = plan.match_columns(table).map_err(|error| error.at(survey.name()))?;
        let mut spare_name = "-".to_owned();
        while table.iter().any(|column| column.name == spare_name) {
            spare_name.push('-');
        }
        for (field, column) in survey.fields.iter().zip(columns) {
            plan.columns.push(column.map_or(&spare_name, |column| &column.name).clone());
            let reading = column.map(|column| plan.respelling(field, column.data_type, options)).transpose()?.flatten();
            rewrite.readings.push((field.name.to_lowercase(), reading));
        }
        let respells = rewrite.readings.iter().any(|(_, reading)| reading.is_some());
        let changes_rows = survey.blank_rows > 0 || rewrite.dropped_line.is_some() || rewrite.quoted_null.is_some();
        plan.rewrite = (respells || changes_rows).then_some(rewrite);
        Ok(plan)
    }

    /// For each field, its column.
    fn match_columns<'t>(&mut self, table: &'t [TableColumn]) -> Result<Vec<Option<&'t TableColumn>>> {
        let (fields, layout) = (&self.survey.fields, &self.survey.layout);
        if let Layout::Delimited(Delimited { names: None, .. }) = layout {
            if fields.len() < table.len() || !fields[table.len()..].iter().all(Field::is_spare) {
                let (fields, columns) = (fields.len(), table.len());
                return Err(Error::invalid(format!(
                    "no header names the table's columns, and rows have {fields} fields for its {columns} columns"
                )));
            }
            return Ok((0..fields.len()).map(|index| table.get(index)).collect());
        }
        let mut free: HashMap<String, &TableColumn> =
            table.iter().map(|column| (column.name.to_lowercase(), column)).collect();
        let mut matched: Vec<_> = fields.iter().map(|field| free.remove(&field.name.to_lowercase())).collect();
        // The server matches the names of the other formats itself.
        if matches!(layout, Layout::Delimited(_)) {
            let mut free: HashMap<_, _> = table
                .iter()
                .filter(|column| free.contains_key(&column.name.to_lowercase()))
                .map(|column| (loosely(&column.name), column))
                .collect();
            for (column, field) in matched.iter_mut().zip(fields).filter(|(column, _)| column.is_none()) {
                *column = free.remove(&loosely(&field.name));
            }
        }
        for column in matched.iter().flatten() {
            free.remove(&column.name.to_lowercase());
        }
        let list = |names: Vec<&str>| show(names.join(", ").as_bytes());
        let unknown: Vec<_> = fields
            .iter()
            .zip(&matched)
            .filter(|(field, column)| column.is_none() && !field.is_spare())
            .map(|(field, _)| field.name.as_str())
            .collect();
        let unfilled: Vec<_> = table
            .iter()
            .map(|column| column.name.as_str())
            .filter(|name| free.contains_key(&name.to_lowercase()))
            .collect();
        match (unknown.is_empty(), unfilled.is_empty()) {
            (true, true) => {}
            (true, false) => self.notes.push(format!("the file lacks {}, so defaults fill in", list(unfilled))),
            (false, true) => {
                self.notes.push(format!("the table has no column {}, so that data is left out", list(unknown)))
            }
            // Most likely one column under two names.
            (false, false) => {
                let hint = match layout {
                    Layout::Delimited(delimited) => {
                        format!("; to load by position, pass --header no --skip-lines {}", delimited.skip_lines)
                    }
                    _ => String::new(),
                };
                let message =
                    format!("the table has no column {}, and the file lacks {}{hint}", list(unknown), list(unfilled));
                return Err(Error::new(ErrorKind::UnknownColumn, message));
            }
        }
        Ok(matched)
    }

    /// The reading by which `field` must be rewritten, if the server cannot read it as it stands.
    fn respelling(&mut self, field: &Field, data_type: DataType, options: &ReadingOptions) -> Result<Option<Reading>> {
        let family: &[Reading] = match data_type {
            _ if data_type.is_numeric() => &Reading::NUMBERS,
            _ if data_type.is_temporal() => &Reading::DATES,
            _ => return Ok(None),
        };
        let Some(reading) = self.survey.choose(field, family, data_type.is_integer(), options)? else {
            let closest = field.profile.closest(&Field::allowed(family, options));
            let tally = field.profile.tally(closest);
            let misfit = tally.first_misfit.as_ref().expect("a reading that does not fit has a misfit");
            let is_null = is_null_word(misfit.value.trim_matches('\''));
            // The server reads more forms, such as 20240131, and otherwise names the value itself.
            if closest == family[0] && !tally.needs_respelling && !is_null {
                return Ok(None);
            }
            let hint =
                if is_null { format!("; if it means NULL, pass --null {}", misfit.value) } else { String::new() };
            let message = format!("{} is not {}{hint}", field.cite(misfit), closest.description());
            return Err(Error::new(ErrorKind::BadValue, message).at(self.survey.name()));
        };
        let tally = field.profile.tally(reading);
        if let Some(example) = tally.first_dependent.as_ref().filter(|_| tally.needs_respelling) {
            self.notes.push(format!("{} is read as with {}", field.cite(example), reading.flag()));
        }
        Ok(tally.needs_respelling.then_some(reading))
    }

    /// Whether the file's text goes to the server as it is.
    pub fn is_verbatim(&self) -> bool {
        self.rewrite.is_none()
    }

    /// The Stream Load headers that describe [`Self::body`].
    pub fn headers(&self) -> Vec<(&'static str, String)> {
        let in_hex = |bytes: &[u8]| format!(r"\x{}", hex::encode(bytes));
        let mut headers = match &self.survey.layout {
            Layout::Parquet => return vec![("format", "parquet".to_owned())],
            Layout::Json => vec![("format", "json".to_owned())],
            Layout::Delimited(Delimited { dialect, skip_lines, .. }) => vec![
                ("column_separator", in_hex(&dialect.separator)),
                ("row_delimiter", in_hex(&dialect.row_delimiter)),
                ("enclose", dialect.quote.map_or("none".to_owned(), |quote| in_hex(&[quote]))),
                ("trim_space", dialect.trim_space.to_string()),
                ("skip_header", skip_lines.to_string()),
                ("columns", self.columns.iter().map(|name| in_backticks(name)).collect::<Vec<_>>().join(",")),
            ],
        };
        headers.extend(self.survey.null_text.as_deref().map(|text| ("null_value", in_hex(text))));
        headers
    }

    /// Each row is on the line that it has in the file.
    pub fn body(&self) -> Result<Box<dyn Read>> {
        match &self.rewrite {
            None => self.survey.source.content("Loading"),
            Some(rewrite) => rewrite.apply(self.survey),
        }
    }
}

/// The line of a last row of totals that is to be left out.
fn totals_line(survey: &Survey, options: &ReadingOptions) -> Result<Option<u64>> {
    let Some(last) = survey.last_row.as_ref().filter(|_| survey.rows > 1) else { return Ok(None) };
    let mut values = last.values.iter().filter(|value| !value.is_empty()).peekable();
    let word = values.next().filter(|word| TOTAL_WORDS.contains(&word.trim_end_matches(':').to_lowercase().as_str()));
    match (word.filter(|_| values.peek().is_some() && values.all(|value| is_number(value))), options.totals) {
        (None, _) | (_, Some(Totals::Keep)) => Ok(None),
        (Some(_), Some(Totals::Skip)) => Ok(Some(last.line)),
        (Some(word), None) => Err(Error::new(
            ErrorKind::BadValue,
            format!(
                "line {}: the row that starts with '{word}' may hold totals; pass --totals skip or --totals keep",
                last.line
            ),
        )),
    }
}
