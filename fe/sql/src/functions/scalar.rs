//! A scalar function whose types are settled.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType as ArrowType;
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use staffa_common::{DataType, Result};
use staffa_exec::to_datafusion;

/// Takes each argument as an array of the given number of rows, or of one row for a constant.
type Kernel = Box<dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync>;

/// Within one plan, the name, the result's type and the arguments settle what a call does.
struct Settled {
    name: &'static str,
    return_type: DataType,
    signature: Signature,
    kernel: Kernel,
}

/// A call of `kernel`, or its value if that is known now.
pub fn scalar_call(
    name: &'static str,
    return_type: DataType,
    is_volatile: bool,
    arguments: Vec<Expr>,
    kernel: impl Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    // An error is left for the rows that reach it.
    let fold = || {
        let constants: Option<Vec<_>> =
            arguments.iter().map(|argument| argument.as_literal()?.to_array().ok()).collect();
        ScalarValue::try_from_array(&kernel(&constants?, 1).ok()?, 0).ok()
    };
    if let Some(value) = (!is_volatile).then(fold).flatten() {
        return Expr::Literal(value, None);
    }
    let signature = Signature::one_of(
        vec![TypeSignature::VariadicAny, TypeSignature::Nullary],
        if is_volatile { Volatility::Volatile } else { Volatility::Immutable },
    );
    Arc::new(ScalarUDF::from(Settled { name, return_type, signature, kernel: Box::new(kernel) })).call(arguments)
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
