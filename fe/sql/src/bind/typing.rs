//! Applies comparisons, `CASE` and functions to bound operands.
//! Comparisons and logic become DataFusion's own nodes, which its optimizer understands.

use datafusion::common::Result;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use staffa_common::DataType;
use staffa_exec::{Recipe, scalar_call};
use staffa_functions::lookup;

use super::conversions::constant_of;
use super::{Binder, invalid};

fn exactly<const COUNT: usize>(name: &str, arguments: Vec<Expr>) -> Result<[Expr; COUNT]> {
    let given = arguments.len();
    arguments.try_into().map_err(|_| {
        invalid(format!("{name} takes {COUNT} argument{}, not {given}", if COUNT == 1 { "" } else { "s" }))
    })
}

pub fn case(branches: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(None, branches.collect(), otherwise.map(Box::new)))
}

impl Binder<'_> {
    /// A function by its name, counting those that DataFusion has nodes for.
    pub(super) fn call(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        match name {
            "isnull" => exactly(name, arguments).map(|[operand]| operand.is_null()),
            "isnotnull" => exactly(name, arguments).map(|[operand]| operand.is_not_null()),
            "sleep" => exactly(name, arguments).and_then(|[seconds]| self.sleep(seconds)),
            "like" => {
                let [text, pattern] = exactly(name, arguments)?;
                Ok(self.convert(text, DataType::STRING)?.like(self.convert(pattern, DataType::STRING)?))
            }
            "if" => exactly(name, arguments)
                .and_then(|[condition, then, otherwise]| self.case(vec![(condition, then)], otherwise)),
            // As a CASE this has a kernel in pipelines.
            "coalesce" | "ifnull" | "nvl" if matches!(arguments[..], [Expr::Column(_), _]) => exactly(name, arguments)
                .and_then(|[column, otherwise]| self.case(vec![(column.clone().is_not_null(), column)], otherwise)),
            _ => self.function(name, arguments),
        }
    }

    pub(super) fn compare(&self, left: Expr, operator: Operator, right: Expr) -> Result<Expr> {
        if let Some(swapped) = operator.swap().filter(|_| left.as_literal().is_some() && right.as_literal().is_none()) {
            return self.compare(right, swapped, left);
        }
        let is_equality = matches!(operator, Operator::Eq | Operator::NotEq | Operator::IsNotDistinctFrom);
        let [left, right] = exactly("a comparison", self.comparable(vec![left, right], is_equality)?)?;
        Ok(binary_expr(left, operator, right))
    }

    pub(super) fn case(&mut self, branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Result<Expr> {
        let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
        let conditions = conditions.into_iter().map(|condition| self.truth(condition)).collect::<Result<Vec<_>>>()?;
        results.push(otherwise);
        let mut results = self.in_common_type(results)?;
        let otherwise = results.pop();
        Ok(case(conditions.into_iter().zip(results), otherwise))
    }

    /// The same value, of which the optimizer knows nothing.
    pub(super) fn opaque(&self, expr: Expr, is_volatile: bool) -> Result<Expr> {
        let data_type = self.type_of(&expr)?;
        scalar_call(Recipe::Opaque { data_type, is_volatile }, vec![expr])
    }

    pub(super) fn function(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let describe = |argument: &Expr| Ok((self.type_of(argument)?, constant_of(argument).map(|(_, value)| value)));
        let (described, zone) =
            (arguments.iter().map(describe).collect::<Result<_>>()?, self.context.variables.time_zone());
        if lookup(name).is_some_and(|function| function.volatile) {
            self.mark_transient();
        }
        scalar_call(Recipe::Library { name: name.to_owned(), arguments: described, zone }, arguments)
    }

    fn sleep(&mut self, seconds: Expr) -> Result<Expr> {
        self.mark_transient();
        scalar_call(Recipe::Sleep(self.context.cancellation.clone()), vec![self.convert(seconds, DataType::Double)?])
    }
}
