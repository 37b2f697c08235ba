//! How the fields of an input fill the columns of a table.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use staffa_common::ids::ColumnId;
use staffa_common::schema::{Column, TableSchema};
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};

use crate::cells::show;
use crate::computed::{Assignment, Computation, assign, without_blanks};
use crate::json::refuse_operation;
use crate::reader::ReadOptions;
use crate::rows::{Rows, Verdicts};

pub(crate) const MISSING: &str = "no value is given, but the column is NOT NULL and has no default";

enum Source {
    Field(usize),
    /// The assignment at this place.
    Computed(usize),
    Default(Value),
}

pub(crate) struct Mapping {
    pub schema: Arc<TableSchema>,
    /// How each field is read: as its column, or else as a scratch value.
    pub fields: Vec<Column>,
    /// The fields that something needs, those of columns first and in the table's order.
    pub needed: Vec<usize>,
    /// One for each assignment, with the column that it fills or stands for.
    computations: Vec<(Computation, Column)>,
    /// One for each column.
    sources: Vec<Source>,
    pub local_now_micros: i64,
    pub strict: bool,
    pub zone: TimeZone,
}

impl Mapping {
    /// A field that fills no column is a scratch value, of the type that `scratch_type` gives for its position.
    pub fn new(
        schema: Arc<TableSchema>,
        names: &[String],
        scratch_type: impl Fn(usize) -> DataType,
        options: &ReadOptions,
    ) -> Result<Self> {
        let assignments = options.expressions.as_ref().map_or(&[][..], |expressions| &expressions.assignments);
        let computed: Vec<_> = assignments.iter().map(|assignment| schema.position_named(&assignment.name)).collect();
        let mut sources: Vec<Option<Source>> = schema.columns.iter().map(|_| None).collect();
        let mut fill = |column: usize, name: &str, source| match sources[column].replace(source) {
            Some(_) => Err(Error::invalid(format!("column `{name}` is named twice"))),
            None => Ok(()),
        };
        let mut fields = Vec::new();
        for (field, name) in names.iter().enumerate() {
            fields.push(match schema.position_named(name).filter(|&column| !computed.contains(&Some(column))) {
                Some(column) => fill(column, name, Source::Field(field)).map(|()| schema.columns[column].clone())?,
                None => refuse_operation(name).map(|()| Column::new(ColumnId(0), name, scratch_type(field)))?,
            });
        }
        assignments.iter().try_for_each(|assignment| refuse_operation(&assignment.name))?;
        let bound = options.expressions.as_ref().map_or(Ok(Vec::new()), |own| (own.bind)(&fields, assignments))?;
        let read: BTreeSet<usize> = bound.iter().flat_map(|own| own.reads.iter().copied()).collect();
        let mut computations = Vec::new();
        for (place, (Assignment { name, .. }, computation)) in assignments.iter().zip(bound).enumerate() {
            let column = match computed[place] {
                Some(column) => fill(column, name, Source::Computed(place)).map(|()| schema.columns[column].clone())?,
                None if read.contains(&(fields.len() + place)) => Column::new(ColumnId(0), name, computation.data_type),
                None => return Err(unknown_column(name)),
            };
            computations.push((computation, column));
        }
        if sources.iter().all(Option::is_none) {
            let names = show(names.join(", ").as_bytes());
            return Err(Error::invalid(format!("the table has none of the columns {names}")));
        }
        let local_now_micros = options.zone.to_local(options.now_micros);
        let settle = |(source, column): (Option<Source>, &Column)| {
            let source = source.or_else(|| column.default_value(local_now_micros).map(Source::Default));
            check_source(source, column).map_err(|reason| Error::invalid(format!("column `{}`: {reason}", column.name)))
        };
        let sources: Vec<Source> = sources.into_iter().zip(&schema.columns).map(settle).collect::<Result<_>>()?;
        let of_column = |source: &Source| if let Source::Field(field) = source { Some(*field) } else { None };
        let mut needed: Vec<usize> = sources.iter().filter_map(of_column).collect();
        needed.extend(Vec::from_iter(read.range(..fields.len()).filter(|field| !needed.contains(field))));
        let (strict, zone) = (options.strict, options.zone);
        Ok(Self { schema, fields, needed, computations, sources, local_now_micros, strict, zone })
    }

    /// `read` converts one field to the type that it has in `fields`.
    pub fn rows(
        &self,
        mut verdicts: Verdicts,
        mut read: impl FnMut(usize, &mut Verdicts) -> Result<ArrayRef>,
    ) -> Result<Rows> {
        let rows = verdicts.rows();
        let mut fields = vec![Arc::new(NullArray::new(rows)) as ArrayRef; self.fields.len()];
        for &field in &self.needed {
            fields[field] = read(field, &mut verdicts)?;
        }
        for (computation, column) in &self.computations {
            fields.push(computation.run(&fields, column, &mut verdicts)?);
        }
        let array = |(source, column): (&Source, &Column)| match source {
            Source::Field(field) => Ok(fields[*field].clone()),
            Source::Computed(place) => {
                assign(&without_blanks(&fields[self.fields.len() + place], column)?, column, self.zone, &mut verdicts)
            }
            Source::Default(value) => Ok(value.repeat(column.data_type, rows)),
        };
        let arrays = self.sources.iter().zip(&self.schema.columns).map(array).collect::<Result<_>>()?;
        verdicts.finish(&self.schema, arrays)
    }
}

fn check_source(source: Option<Source>, Column { name, data_type, .. }: &Column) -> Result<Source, String> {
    let builder = match (source.ok_or(MISSING)?, data_type) {
        (Source::Field(_), DataType::Bitmap) => "to_bitmap",
        (Source::Field(_), DataType::Hll) => "hll_hash",
        (Source::Field(_), DataType::Percentile) => "percentile_hash",
        (source, _) => return Ok(source),
    };
    Err(format!("a {data_type} cannot be read from a field; write {name} = {builder}(field) in the header columns"))
}

pub(crate) fn unknown_column(name: &str) -> Error {
    Error::new(ErrorKind::UnknownColumn, format!("Unknown column '{name}' in the load's columns"))
}
