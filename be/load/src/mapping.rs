//! How the fields of an input fill the columns of a table.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch};
use staffa_common::ids::ColumnId;
use staffa_common::schema::{Column, KeyModel, TableSchema};
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};

use crate::MAX_FIELDS;
use crate::cells::show;
use crate::computed::{Assignment, Computation, assign, without_blanks};
use crate::json::refuse_operation;
use crate::operations::{Conditions, SIGNS, signed_deletes, true_rows};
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
    table: Arc<TableSchema>,
    /// The table's columns, then the [`SIGNS`]. A column that some rows need not give may be NULL here.
    pub schema: TableSchema,
    /// How each field is read: as its column, or else as a scratch value.
    pub fields: Vec<Column>,
    /// The fields that something needs, those of columns first and in the table's order.
    pub needed: Vec<usize>,
    /// One for each assignment, with the column that it fills or stands for.
    computations: Vec<(Computation, Column)>,
    /// One for each column.
    sources: Vec<Source>,
    selects: Option<Computation>,
    deletes: Option<Computation>,
    /// The fields, and after them the assignments, whose faults do not count in a row that deletes.
    spared: BTreeSet<usize>,
    is_partial: bool,
    pub local_now_micros: i64,
    pub strict: bool,
    pub zone: TimeZone,
}

impl Mapping {
    /// A field that fills no column is a scratch value, of the type that `scratch_type` gives for its position.
    pub fn new(
        table: Arc<TableSchema>,
        names: &[String],
        scratch_type: impl Fn(usize) -> DataType,
        options: &ReadOptions,
    ) -> Result<Self> {
        let assignments = options.expressions.as_ref().map_or(&[][..], |expressions| &expressions.assignments);
        if names.len() + assignments.len() > MAX_FIELDS {
            return Err(Error::new(ErrorKind::LimitExceeded, format!("a load may name at most {MAX_FIELDS} columns")));
        }
        let is_sign = |name: &String| SIGNS.iter().any(|sign| sign.name.eq_ignore_ascii_case(name));
        let may_delete = names.iter().chain(assignments.iter().map(|own| &own.name)).any(is_sign)
            || options.conditions.as_ref().is_some_and(|conditions| conditions.deletes.is_some());
        let mut schema = TableSchema::clone(&table);
        if table.model != KeyModel::Duplicate && (may_delete || options.is_partial) {
            let optional =
                schema.columns.iter_mut().filter(|column| is_value(&table, column) && column.default.is_none());
            optional.for_each(|column| column.nullable = true);
        }
        schema.columns.extend(SIGNS.clone());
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
        let bound = options.expressions.as_ref().map_or(Ok(Vec::new()), |own| (own.bind)(&fields, assignments))?;
        let computed_columns =
            assignments.iter().zip(&bound).map(|(own, bound)| Column::new(ColumnId(0), &own.name, bound.data_type));
        let finished: Vec<_> = table.columns.iter().chain(&fields).cloned().chain(computed_columns).collect();
        let condition = |name: &str, text: fn(&Conditions) -> &Option<String>| {
            let Some((conditions, Some(text))) = options.conditions.as_ref().map(|own| (own, text(own))) else {
                return Ok(None);
            };
            let assignment = Assignment { name: name.to_owned(), expression: format!("({text}) IS TRUE") };
            (conditions.bind)(&finished, &[assignment]).map(|mut bound| bound.pop())
        };
        let (selects, deletes) = (condition("where", |own| &own.selects)?, condition("delete", |own| &own.deletes)?);
        let read_later = selects
            .iter()
            .chain(&deletes)
            .flat_map(|own| &own.reads)
            .filter_map(|place| place.checked_sub(table.columns.len()));
        let read: BTreeSet<usize> = bound.iter().flat_map(|own| own.reads.iter().copied()).chain(read_later).collect();
        let mut computations = Vec::new();
        for (place, (Assignment { name, .. }, computation)) in assignments.iter().zip(bound).enumerate() {
            let column = match computed[place] {
                Some(column) => fill(column, name, Source::Computed(place)).map(|()| schema.columns[column].clone())?,
                None if read.contains(&(fields.len() + place)) => Column::new(ColumnId(0), name, computation.data_type),
                None => return refuse_operation(name).and(Err(unknown_column(name))),
            };
            computations.push((computation, column));
        }
        if sources[..table.columns.len()].iter().all(Option::is_none) {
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
        let ReadOptions { strict, zone, is_partial, .. } = *options;
        let mut mapping = Self {
            spared: BTreeSet::new(),
            table,
            selects,
            deletes,
            is_partial,
            schema,
            fields,
            needed,
            computations,
            sources,
            local_now_micros,
            strict,
            zone,
        };
        if may_delete && mapping.table.model != KeyModel::Duplicate {
            mapping.spared = mapping.needless_to_deletes();
        }
        Ok(mapping)
    }

    /// The fields and assignments that lead to no key, sequence column, sign or condition.
    fn needless_to_deletes(&self) -> BTreeSet<usize> {
        let (width, fields) = (self.table.columns.len(), self.fields.len());
        let tested: BTreeSet<usize> =
            self.selects.iter().chain(&self.deletes).flat_map(|own| own.reads.iter().copied()).collect();
        let mut needed: BTreeSet<usize> = tested.range(width..).map(|place| place - width).collect();
        for (column, source) in self.sources.iter().enumerate() {
            if column >= width || tested.contains(&column) || !is_value(&self.table, &self.table.columns[column]) {
                needed.extend(match source {
                    Source::Field(field) => Some(*field),
                    Source::Computed(place) => Some(fields + place),
                    Source::Default(_) => None,
                });
            }
        }
        for (place, (computation, _)) in self.computations.iter().enumerate().rev() {
            if needed.contains(&(fields + place)) {
                needed.extend(computation.reads.iter().copied());
            }
        }
        (0..fields + self.computations.len()).filter(|place| !needed.contains(place)).collect()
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
            verdicts.spares_deletes = self.spared.contains(&field);
            fields[field] = read(field, &mut verdicts)?;
        }
        for (computation, column) in &self.computations {
            verdicts.spares_deletes = self.spared.contains(&fields.len());
            fields.push(computation.run(&fields, column, &mut verdicts)?);
        }
        let array = |(source, column): (&Source, &Column)| match source {
            Source::Field(field) => Ok(fields[*field].clone()),
            Source::Computed(place) => {
                verdicts.spares_deletes = self.spared.contains(&(self.fields.len() + place));
                assign(&without_blanks(&fields[self.fields.len() + place], column)?, column, self.zone, &mut verdicts)
            }
            Source::Default(value) => Ok(value.repeat(column.data_type, rows)),
        };
        let mut arrays: Vec<_> = self.sources.iter().zip(&self.schema.columns).map(array).collect::<Result<_>>()?;
        verdicts.spares_deletes = false;
        let signs = arrays.split_off(self.table.columns.len());
        let finished = [&arrays[..], &fields].concat();
        let holds = |name, condition: &Computation, verdicts: &mut Verdicts| {
            let column = Column { nullable: false, ..Column::new(ColumnId(0), name, DataType::Boolean) };
            condition.run(&finished, &column, verdicts).map(|flags| true_rows(&flags))
        };
        let selected = self.selects.as_ref().map(|own| holds("where", own, &mut verdicts)).transpose()?;
        let mut unselected = selected.as_ref().map_or(0, |selected| verdicts.select(selected));
        let mut deletes = signed_deletes(&signs, &mut verdicts);
        if let Some(condition) = &self.deletes {
            deletes = &deletes | &holds("delete", condition, &mut verdicts)?;
        }
        verdicts.settle(&deletes);
        // Again, for the deletes that were in doubt.
        unselected += selected.as_ref().map_or(0, |selected| verdicts.select(selected));
        for ((column, array), source) in self.table.columns.iter().zip(&arrays).zip(&self.sources) {
            let (is_value, is_kept) =
                (is_value(&self.table, column), self.is_partial && matches!(source, Source::Default(_)));
            verdicts.refuse_nulls(column, array, |row| is_value && (is_kept || deletes.value(row)));
        }
        let deletes = Some(deletes).filter(|deletes| deletes.count_set_bits() > 0);
        verdicts.finish(RecordBatch::try_new(self.table.arrow(), arrays)?, deletes, unselected)
    }
}

/// Whether a delete can do without the column.
fn is_value(table: &TableSchema, column: &Column) -> bool {
    !table.key.contains(&column.id) && table.sequence != Some(column.id)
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
