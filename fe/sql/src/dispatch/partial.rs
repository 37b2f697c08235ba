//! Splits an aggregation in two: each backend aggregates its own rows, and the results are then merged.

use arrow::datatypes::Field;
use staffa_common::DataType;
use staffa_common::types::MAX_DECIMAL_PRECISION;
use staffa_exec::plan::{Aggregate, AggregateFunction, Partials, Slot};
use staffa_exec::sql_type;

/// The partial aggregates, and those that merge them into the original slots. Adds the slots in between to `fields`.
pub fn split(aggregates: &[Aggregate], fields: &mut Vec<Field>) -> (Vec<Aggregate>, Vec<Aggregate>) {
    use AggregateFunction::*;
    let mut partials: Vec<Aggregate> = Vec::new();
    let merge = |&Aggregate { function, argument, output, .. }: &Aggregate| {
        let argument_type = argument.and_then(|slot| sql_type(fields[slot].data_type())).unwrap_or(DataType::BigInt);
        let output_type = sql_type(fields[output].data_type()).unwrap_or(argument_type);
        let mut partial = |function: AggregateFunction, data_type: DataType| -> Option<Slot> {
            let wanted = (function, argument, &data_type.arrow());
            if let Some(same) =
                partials.iter().find(|own| (own.function, own.argument, fields[own.output].data_type()) == wanted)
            {
                return Some(same.output);
            }
            let name = format!(
                "{}({})",
                format!("{function:?}").to_lowercase(),
                argument.map_or("", |slot| fields[slot].name())
            );
            fields.push(Field::new(name, data_type.arrow(), true));
            partials.push(Aggregate::new(function, argument, fields.len() - 1));
            Some(fields.len() - 1)
        };
        let is_counted = !matches!(function, Count | Sum | Min | Max | Union | Sketch);
        let count = if is_counted { partial(Count, DataType::BigInt) } else { None };
        let (function, argument, rest) = match function {
            Count => (Sum, partial(Count, DataType::BigInt), None),
            Min | Max => (function, partial(function, argument_type), None),
            Union | Sketch => (Union, partial(function, output_type), None),
            Sum | Avg if argument_type.is_float() => (function, partial(Sum, DataType::Double), None),
            Sum | Avg => {
                let exact = DataType::Decimal { precision: MAX_DECIMAL_PRECISION, scale: argument_type.scale() };
                (function, partial(LowerSum, exact), partial(UpperSum, exact))
            }
            VarPop | VarSamp | StddevPop | StddevSamp => {
                (function, partial(Mean, DataType::Double), partial(Squares, DataType::Double))
            }
            UpperSum | LowerSum | Mean | Squares => unreachable!("a partial aggregate is not split again"),
        };
        Aggregate { function, argument, output, partials: Partials { count, rest } }
    };
    let merging = aggregates.iter().map(merge).collect();
    (partials, merging)
}
