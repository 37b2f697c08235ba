//! A scalar function whose types are settled, in the form that DataFusion calls.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType as ArrowType, Float64Type, Int64Type};
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use serde::{Deserialize, Serialize};
use staffa_common::cast::cast_or_null_in;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, Result, Value};
use staffa_functions::{bind_call, coerce};
use tokio_util::sync::CancellationToken;

use crate::execution::{cancelled, to_datafusion};
use crate::portable;

const SLEEP_POLL: Duration = Duration::from_millis(10);

/// All that is needed to make a function's kernel, on this node or another.
#[derive(Clone, Serialize, Deserialize)]
pub enum Recipe {
    /// A function of `staffa_functions`, with each argument's type and, if it is constant, its value.
    Library {
        name: String,
        arguments: Vec<(DataType, Option<Value>)>,
        #[serde(with = "portable")]
        zone: TimeZone,
    },
    /// A user's `CAST` gives NULL where the planner's conversion fails.
    Conversion {
        to: DataType,
        is_explicit: bool,
        #[serde(with = "portable")]
        zone: TimeZone,
    },
    /// The argument itself, of which the optimizer then knows nothing.
    Opaque { data_type: DataType, is_volatile: bool },
    /// A condition with parameters. The optimizer would take two of them to have different values.
    Sealed,
    /// The first argument, unless the second counts more than one row.
    OnlyRow(DataType),
    /// Stays on the node that has the token.
    #[serde(skip)]
    Sleep(CancellationToken),
}

/// Takes each argument as an array of the given number of rows, or of one row for a constant.
type Kernel = Box<dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync>;

/// Within one plan, the name, the result's type and the arguments settle what a call does.
pub(crate) struct Settled {
    recipe: Recipe,
    name: &'static str,
    pub return_type: DataType,
    signature: Signature,
    kernel: Kernel,
}

/// A call, or its value if that is known now.
pub fn scalar_call(recipe: Recipe, arguments: Vec<Expr>) -> DataFusionResult<Expr> {
    let function = Settled::new(recipe).map_err(to_datafusion)?;
    // An error is left for the rows that reach it.
    let fold = || {
        let constants: Option<Vec<_>> =
            arguments.iter().map(|argument| argument.as_literal()?.to_array().ok()).collect();
        ScalarValue::try_from_array(&(function.kernel)(&constants?, 1).ok()?, 0).ok()
    };
    Ok(match (function.signature.volatility == Volatility::Immutable).then(fold).flatten() {
        Some(value) => Expr::Literal(value, None),
        None => Arc::new(ScalarUDF::from(function)).call(arguments),
    })
}

/// `None` unless it is one of our functions, and the same arguments always give the same result.
pub fn recipe_of(function: &ScalarUDF) -> Option<&Recipe> {
    let settled: &Settled = (&**function.inner() as &dyn std::any::Any).downcast_ref()?;
    (settled.signature.volatility == Volatility::Immutable).then_some(&settled.recipe)
}

impl Settled {
    pub fn new(recipe: Recipe) -> Result<Self> {
        let (name, return_type, is_volatile, kernel): (_, _, _, Kernel) = match recipe.clone() {
            Recipe::Library { name, arguments, zone } => {
                let (function, bound) = bind_call(&name, &arguments, zone)?;
                (
                    function.name,
                    bound.return_type,
                    function.volatile,
                    Box::new(move |arrays, rows| bound.call(arrays, rows)),
                )
            }
            Recipe::Conversion { to, is_explicit, zone } => {
                let (name, convert): (_, fn(&_, _, _) -> _) =
                    if is_explicit { ("cast", cast_or_null_in) } else { ("convert", coerce) };
                (name, to, false, Box::new(move |arrays, rows| Ok(spread(convert(&arrays[0], to, zone)?, to, rows))))
            }
            Recipe::Opaque { data_type, is_volatile } => (
                "value",
                data_type,
                is_volatile,
                Box::new(move |arrays, rows| Ok(spread(arrays[0].clone(), data_type, rows))),
            ),
            Recipe::Sealed => ("sealed", DataType::Boolean, false, Box::new(|arrays, _| Ok(arrays[0].clone()))),
            Recipe::OnlyRow(data_type) => ("only_row", data_type, false, Box::new(|arrays, _| only_row(arrays))),
            Recipe::Sleep(cancellation) => {
                ("sleep", DataType::Boolean, true, Box::new(move |arrays, rows| sleep(&arrays[0], rows, &cancellation)))
            }
        };
        let volatility = if is_volatile { Volatility::Volatile } else { Volatility::Immutable };
        let signature = Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], volatility);
        Ok(Self { recipe, name, return_type, signature, kernel })
    }

    /// `None` if the kernel has state: a token, or its place in the one sequence that a constant seed starts.
    pub fn portable_recipe(&self) -> Option<Recipe> {
        let has_state = match &self.recipe {
            Recipe::Sleep(_) => true,
            Recipe::Library { arguments, .. } => {
                self.signature.volatility == Volatility::Volatile && arguments.iter().any(|(_, seed)| seed.is_some())
            }
            _ => false,
        };
        (!has_state).then(|| self.recipe.clone())
    }
}

/// `rows` rows of an array that has as many, or one for a constant.
fn spread(array: ArrayRef, data_type: DataType, rows: usize) -> ArrayRef {
    if array.len() == rows { array } else { Value::from_array(&array, 0).repeat(data_type, rows) }
}

fn only_row(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let is_single = arguments[1].as_primitive::<Int64Type>().iter().flatten().all(|rows| rows <= 1);
    is_single.then(|| arguments[0].clone()).ok_or_else(|| Error::invalid("Subquery returns more than 1 row"))
}

fn sleep(seconds: &ArrayRef, rows: usize, cancellation: &CancellationToken) -> Result<ArrayRef> {
    let each = seconds.as_primitive::<Float64Type>().iter().cycle().take(rows).flatten();
    let (seconds, start) = (each.map(|own| own.max(0.0)).sum(), Instant::now());
    while start.elapsed().as_secs_f64() < seconds && !cancellation.is_cancelled() {
        std::thread::sleep(SLEEP_POLL);
    }
    if cancellation.is_cancelled() { Err(cancelled()) } else { Ok(Value::Int(1).repeat(DataType::Boolean, rows)) }
}

impl fmt::Debug for Settled {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} -> {}", self.name, self.return_type)
    }
}

impl PartialEq for Settled {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.return_type) == (other.name, other.return_type)
    }
}

impl Eq for Settled {}

impl Hash for Settled {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, self.return_type).hash(state);
    }
}

impl ScalarUDFImpl for Settled {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[ArrowType]) -> DataFusionResult<ArrowType> {
        Ok(self.return_type.arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let array = |argument: ColumnarValue| match argument {
            ColumnarValue::Array(array) => Ok(array),
            ColumnarValue::Scalar(constant) => constant.to_array(),
        };
        let arguments = call.args.into_iter().map(array).collect::<DataFusionResult<Vec<_>>>()?;
        (self.kernel)(&arguments, call.number_rows).map(ColumnarValue::Array).map_err(to_datafusion)
    }
}
