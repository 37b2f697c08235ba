//! What all functions share: checking a call, converting its arguments, and passing NULLs through.

use std::fmt;
use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::NullBuffer;
use staffa_common::text::format_value;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, Result, Value};

use crate::coerce;
use crate::input::{Input, broadcast};

/// The upper bound on the arguments of a function that takes any number.
pub(crate) const MANY: usize = usize::MAX;

/// The settings that a function's result can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    pub time_zone: TimeZone,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Argument {
    pub data_type: DataType,
    pub constant: Option<Value>,
}

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    /// The name, then its aliases.
    pub names: &'static [&'static str],
    /// Whether equal arguments can give different results.
    pub volatile: bool,
    pub arity: RangeInclusive<usize>,
    binder: fn(&Call) -> Result<Bound>,
}

pub(crate) const fn function(
    names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    binder: fn(&Call) -> Result<Bound>,
) -> Function {
    Function { name: names[0], names, volatile: false, arity, binder }
}

impl Function {
    pub(crate) const fn volatile(self) -> Self {
        Self { volatile: true, ..self }
    }

    pub fn bind(&'static self, arguments: &[Argument], context: &Context) -> Result<Bound> {
        if !self.arity.contains(&arguments.len()) {
            let wanted = match (*self.arity.start(), *self.arity.end()) {
                (1, 1) => "1 argument".to_owned(),
                (least, MANY) => format!("{least} or more arguments"),
                (least, most) if least == most => format!("{least} arguments"),
                (least, most) => format!("{least} to {most} arguments"),
            };
            return Err(Error::invalid(format!("{} takes {wanted}, not {}", self.name, arguments.len())));
        }
        (self.binder)(&Call { function: self, arguments, zone: context.time_zone }).map_err(|error| error.at(self.name))
    }
}

/// A call that is being bound.
pub(crate) struct Call<'a> {
    function: &'static Function,
    pub arguments: &'a [Argument],
    pub zone: TimeZone,
}

impl Call<'_> {
    pub fn data_type(&self, index: usize) -> DataType {
        self.arguments[index].data_type
    }

    pub fn is_null(&self, index: usize) -> bool {
        self.data_type(index) == DataType::Null || self.arguments[index].constant == Some(Value::Null)
    }

    /// The text of an argument that is present, constant and not NULL.
    pub fn constant_text(&self, index: usize) -> Option<String> {
        let argument = self.arguments.get(index)?;
        argument
            .constant
            .as_ref()
            .filter(|value| **value != Value::Null)
            .map(|value| format_value(value, argument.data_type))
    }

    /// Binds a function that gives NULL when any argument is NULL. Each argument is converted to its parameter's
    /// type; the last parameter serves all further arguments.
    pub fn strict(
        &self,
        parameters: &[DataType],
        return_type: DataType,
        kernel: impl Fn(&Input) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Bound> {
        self.bound(parameters, return_type, true, Box::new(kernel))
    }

    /// Like [`Self::strict`], for a kernel that looks at NULLs itself.
    pub fn lenient(
        &self,
        parameters: &[DataType],
        return_type: DataType,
        kernel: impl Fn(&Input) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Bound> {
        self.bound(parameters, return_type, false, Box::new(kernel))
    }

    fn bound(&self, parameters: &[DataType], return_type: DataType, strict: bool, kernel: Kernel) -> Result<Bound> {
        let parameters: Vec<_> =
            (0..self.arguments.len()).map(|index| parameters[index.min(parameters.len() - 1)]).collect();
        for (index, &to) in parameters.iter().enumerate() {
            let from = self.data_type(index);
            if (from.is_sketch() || to.is_sketch()) && from != to && from != DataType::Null {
                let wanted = if to.is_sketch() { format!("must be a {to}, not") } else { "cannot be a".to_owned() };
                return Err(Error::invalid(format!("argument {} {wanted} {from}", index + 1)));
            }
            if (from.is_temporal() && to.is_numeric()) || (from == DataType::Boolean && to.is_temporal()) {
                let wanted = if to.is_numeric() { "a number" } else { "a date" };
                return Err(Error::invalid(format!("argument {} must be {wanted}, not {from}", index + 1)));
            }
        }
        Ok(Bound { return_type, function: self.function, parameters, strict, zone: self.zone, kernel })
    }
}

type Kernel = Box<dyn Fn(&Input) -> Result<ArrayRef> + Send + Sync>;

/// A function that is ready to run on arguments of known types.
pub struct Bound {
    pub return_type: DataType,
    function: &'static Function,
    parameters: Vec<DataType>,
    strict: bool,
    zone: TimeZone,
    kernel: Kernel,
}

impl Bound {
    /// Each argument has `rows` rows, or one row that stands for all. The result has `rows` rows.
    pub fn call(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.evaluate(arguments, rows).map_err(|error| error.at(self.function.name))
    }

    fn evaluate(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        if arguments.len() != self.parameters.len() || arguments.iter().any(|array| ![1, rows].contains(&array.len())) {
            return Err(Error::internal("the arguments differ from those that were bound"));
        }
        let all_null = || Ok(new_null_array(&self.return_type.arrow(), rows));
        if rows == 0 || self.return_type == DataType::Null {
            return all_null();
        }
        let arrays = arguments.iter().zip(&self.parameters).map(|(array, &to)| coerce(array, to, self.zone));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let mut nulls = None;
        if self.strict {
            for array in arrays.iter().filter(|array| array.null_count() > 0) {
                if array.null_count() == array.len() {
                    return all_null();
                }
                nulls = NullBuffer::union(nulls.as_ref(), array.nulls());
            }
        }
        let is_constant = !self.function.volatile && arrays.iter().all(|array| array.len() == 1);
        let input = Input {
            arrays,
            types: &self.parameters,
            return_type: self.return_type,
            rows: if is_constant { 1 } else { rows },
            nulls,
            zone: self.zone,
        };
        broadcast(&(self.kernel)(&input)?, rows)
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{:?} -> {}", self.function.name, self.parameters, self.return_type)
    }
}
