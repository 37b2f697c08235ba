//! Makes whole table rows from the values that a statement assigns. A value that does not fit fails the statement.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::interleave;
use staffa_common::cast::cast_exact_in;
use staffa_common::schema::{Column, TableSchema};
use staffa_common::session::Parameter;
use staffa_common::time_zone::TimeZone;
use staffa_common::value::array_of;
use staffa_common::{DataType, Error, ErrorKind, Result};
use staffa_sql::QueryContext;
use staffa_txn::Load;

pub struct Assigner<'a> {
    schema: &'a TableSchema,
    /// The table column that each of the statement's values goes to.
    targets: &'a [usize],
    zone: TimeZone,
    local_now_micros: i64,
    /// Rows so far, so that an error can number its row.
    pub rows: usize,
}

impl<'a> Assigner<'a> {
    pub fn new(schema: &'a TableSchema, targets: &'a [usize], context: &QueryContext) -> Self {
        Self {
            schema,
            targets,
            zone: context.variables.time_zone(),
            local_now_micros: context.local_now_micros(),
            rows: 0,
        }
    }

    fn bad_row(&self, row: usize, problem: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::BadValue, format!("row {}: {problem}", self.rows + row + 1))
    }

    pub fn default_of(&self, column: &Column) -> Result<Parameter> {
        let missing = || {
            Error::new(
                ErrorKind::BadValue,
                format!("column '{}' is NOT NULL and has no default, so it needs a value", column.name),
            )
        };
        Ok(Parameter {
            data_type: column.data_type,
            value: column.default_value(self.local_now_micros).ok_or_else(missing)?,
        })
    }

    /// `row_of` gives the statement's row for each of the array's.
    fn fit(&self, values: &ArrayRef, column: &Column, row_of: impl Fn(usize) -> usize) -> Result<ArrayRef> {
        let fitted = cast_exact_in(values, column.data_type, self.zone)
            .map_err(|error| error.at(format!("column '{}'", column.name)))?;
        fitted.map_err(|misfit| {
            self.bad_row(
                row_of(misfit.row),
                format!("column '{}': value '{}' {}", column.name, misfit.value, misfit.reason),
            )
        })
    }

    /// One column of a `VALUES` list. Each cell is converted from its own type.
    pub fn cells(&self, position: usize, cells: &[Parameter]) -> Result<ArrayRef> {
        let mut by_type = BTreeMap::<DataType, Vec<usize>>::new();
        cells.iter().enumerate().for_each(|(row, cell)| by_type.entry(cell.data_type).or_default().push(row));
        let (mut arrays, mut places) = (Vec::new(), vec![(0, 0); cells.len()]);
        for (data_type, rows) in by_type {
            rows.iter().enumerate().for_each(|(index, &row)| places[row] = (arrays.len(), index));
            let values = array_of(data_type, rows.iter().map(|&row| &cells[row].value));
            arrays.push(self.fit(&values, &self.schema.columns[self.targets[position]], |index| rows[index])?);
        }
        Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &places)?)
    }

    pub async fn write(&mut self, values: &[ArrayRef], rows: usize, load: &mut Load) -> Result<()> {
        let whole = self.whole_rows(values, rows, |rows| load.misplaced(rows))?;
        load.write(whole).await
    }

    /// Checks `rows` rows of values and adds the defaults. `misplaced` is as [`Load::misplaced`].
    pub fn whole_rows(
        &mut self,
        values: &[ArrayRef],
        rows: usize,
        misplaced: impl FnOnce(&RecordBatch) -> Result<Vec<(usize, String)>>,
    ) -> Result<RecordBatch> {
        let fill = |(position, column): (usize, &Column)| {
            let array = match self.targets.iter().position(|&target| target == position) {
                Some(given) => self.fit(&values[given], column, |row| row)?,
                None => self.default_of(column)?.value.repeat(column.data_type, rows),
            };
            match (!column.nullable && array.null_count() > 0)
                .then(|| (0..rows).find(|&row| array.is_null(row)))
                .flatten()
            {
                Some(row) => {
                    Err(self.bad_row(row, format!("column '{}' is NOT NULL, but the value is NULL", column.name)))
                }
                None => Ok(array),
            }
        };
        let whole = RecordBatch::try_new(
            self.schema.arrow(),
            self.schema.columns.iter().enumerate().map(fill).collect::<Result<_>>()?,
        )?;
        if let Some((row, reason)) = misplaced(&whole)?.into_iter().next() {
            return Err(self.bad_row(row, reason));
        }
        self.rows += rows;
        Ok(whole)
    }
}
