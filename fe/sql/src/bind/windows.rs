//! Binds window functions and `WINDOW`.

use std::sync::{Arc, LazyLock};

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::expr::{
    AggregateFunctionParams, NullTreatment, Sort, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::{
    AggregateUDF, Expr, LogicalPlan, Window, WindowFrame, WindowFunctionDefinition, WindowUDF,
};
use staffa_common::DataType;
use staffa_common::text::format_value;
use staffa_parser::sqlparser::ast::{
    self, Ident, NamedWindowDefinition, NamedWindowExpr, WindowFrameBound, WindowSpec, WindowType,
};

use super::conversions::constant_of;
use super::select::Clauses;
use super::{Binder, columns_of, find_all, invalid, outputs, project, rebase, unsupported};

pub fn window_function(name: &str) -> Option<Arc<WindowUDF>> {
    static ALL: LazyLock<Vec<Arc<WindowUDF>>> = LazyLock::new(all_default_window_functions);
    ALL.iter().find(|function| function.name() == name).cloned()
}

fn is_window(expr: &Expr) -> bool {
    matches!(expr, Expr::WindowFunction(_))
}

/// What a call's rows are partitioned and ordered by.
fn keys(call: &Expr) -> Option<(Vec<Expr>, Vec<Sort>)> {
    match call.clone().unalias() {
        Expr::WindowFunction(call) => Some((call.params.partition_by, call.params.order_by)),
        _ => None,
    }
}

pub fn has_window(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_window(part))).unwrap_or(true)
}

impl Binder<'_> {
    pub(super) fn define_windows(&mut self, definitions: &[NamedWindowDefinition]) -> Result<()> {
        for NamedWindowDefinition(name, window) in definitions {
            let window = match window {
                NamedWindowExpr::NamedWindow(other) => self.named_window(other)?,
                NamedWindowExpr::WindowSpec(window) => self.whole_window(window)?,
            };
            if self.names().windows.insert(name.value.to_lowercase(), window).is_some() {
                return Err(invalid(format!("the window '{}' is defined twice", name.value)));
            }
        }
        Ok(())
    }

    fn named_window(&mut self, name: &Ident) -> Result<WindowSpec> {
        self.names()
            .windows
            .get(&name.value.to_lowercase())
            .cloned()
            .ok_or_else(|| invalid(format!("the window '{}' is not defined", name.value)))
    }

    /// A window with what it inherits filled in.
    fn whole_window(&mut self, window: &WindowSpec) -> Result<WindowSpec> {
        let Some(name) = &window.window_name else { return Ok(window.clone()) };
        let base = self.named_window(name)?;
        let adds_order = !window.order_by.is_empty();
        if !window.partition_by.is_empty()
            || (adds_order && !base.order_by.is_empty())
            || (base.window_frame.is_some() && window.window_frame.is_some())
        {
            return Err(invalid(format!(
                "a window can add to '{}' only an order or a frame that it lacks",
                name.value
            )));
        }
        let order_by = if adds_order { window.order_by.clone() } else { base.order_by };
        Ok(WindowSpec {
            window_name: None,
            partition_by: base.partition_by,
            order_by,
            window_frame: window.window_frame.clone().or(base.window_frame),
        })
    }

    fn frame(&mut self, mut frame: ast::WindowFrame) -> Result<WindowFrame> {
        for bound in [Some(&mut frame.start_bound), frame.end_bound.as_mut()].into_iter().flatten() {
            let (WindowFrameBound::Preceding(Some(distance)) | WindowFrameBound::Following(Some(distance))) = bound
            else {
                continue;
            };
            let digits = match constant_of(&self.expr(distance)?) {
                Some((DataType::Null, _)) if self.context.is_preparing => "0".to_owned(),
                Some((data_type, value)) if data_type.is_numeric() => format_value(&value, data_type),
                _ => return Err(unsupported(format!("a window frame of {distance}"))),
            };
            **distance = ast::Expr::value(ast::Value::Number(digits, false));
        }
        frame.try_into()
    }

    /// `call` holds the bound arguments and the `FILTER`.
    pub(super) fn window_call(
        &mut self,
        name: &str,
        aggregate: Option<Arc<AggregateUDF>>,
        mut call: AggregateFunctionParams,
        over: &WindowType,
    ) -> Result<Expr> {
        let window = match over {
            WindowType::NamedWindow(name) => self.named_window(name)?,
            WindowType::WindowSpec(window) => self.whole_window(window)?,
        };
        let mut partition_by = self.exprs(&window.partition_by)?;
        let mut order_by = self.sort_keys(&window.order_by, |binder, key| {
            let key = binder.expr(key)?;
            // Stock windows cannot order by binary data. Its hexadecimal form has the same order.
            if matches!(binder.type_of(&key)?, DataType::Varbinary(_)) {
                binder.function("hex", vec![key])
            } else {
                Ok(key)
            }
        })?;
        partition_by.retain(|key| key.as_literal().is_none());
        order_by.retain(|key| key.expr.as_literal().is_none());
        let window_frame = match window.window_frame {
            Some(frame) => {
                self.frame(frame).and_then(|frame| frame.regularize_order_bys(&mut order_by).map(|()| frame))?
            }
            None => WindowFrame::new((!order_by.is_empty()).then_some(false)),
        };
        let mut keys = partition_by.iter().chain(order_by.iter().map(|key| &key.expr));
        keys.try_for_each(|key| self.refuse_sketch(key, "a window's PARTITION BY or ORDER BY"))?;
        let fun = match aggregate {
            Some(function) => WindowFunctionDefinition::AggregateUDF(function),
            None => {
                let function = window_function(name).ok_or_else(|| invalid(format!("Unknown function '{name}'")))?;
                self.fit_window_arguments(name, &mut call).map(|()| WindowFunctionDefinition::WindowUDF(function))?
            }
        };
        let AggregateFunctionParams { args, distinct, filter, order_by: own_order, null_treatment } = call;
        if !own_order.is_empty() || fun.name() == "grouping" {
            return Err(unsupported(format!("{name} as a window function")));
        }
        if args
            .iter()
            .chain(&partition_by)
            .chain(order_by.iter().map(|key| &key.expr))
            .chain(filter.as_deref())
            .any(has_window)
        {
            return Err(invalid("a window function cannot hold another"));
        }
        let null_treatment = null_treatment.filter(|treatment| *treatment == NullTreatment::IgnoreNulls);
        let params =
            WindowFunctionParams { args, partition_by, order_by, window_frame, filter, null_treatment, distinct };
        Ok(Expr::from(WindowFunction { fun, params }))
    }

    fn fit_window_arguments(&mut self, name: &str, call: &mut AggregateFunctionParams) -> Result<()> {
        let (arity, count_at) = match name {
            "lag" | "lead" => (1..=3, Some(1)),
            "nth_value" => (2..=2, Some(1)),
            "ntile" => (1..=1, Some(0)),
            "first_value" | "last_value" => (1..=1, None),
            _ => (0..=0, None),
        };
        if !arity.contains(&call.args.len()) {
            return Err(invalid(format!("{name} cannot take {} arguments", call.args.len())));
        }
        if call.distinct || call.filter.is_some() {
            return Err(invalid(format!("{name} takes neither DISTINCT nor FILTER")));
        }
        if let Some(count) = count_at.and_then(|position| call.args.get_mut(position)) {
            *count = self.convert(std::mem::take(count), DataType::BigInt)?;
            if count.as_literal().is_none_or(|count| count.is_null() && !self.context.is_preparing) {
                return Err(invalid(format!("{name} needs a constant whole number")));
            }
        }
        if let [value, _, default] = &mut call.args[..] {
            let mut both = self.in_common_type(vec![std::mem::take(value), std::mem::take(default)])?;
            (*default, *value) = (both.remove(1), both.remove(0));
            if default.as_literal().is_none() {
                return Err(unsupported(format!("a default for {name} that is not a constant")));
            }
        }
        Ok(())
    }

    /// Adds one operator for each partitioning and order, and lets `clauses` read the results.
    pub(super) fn add_windows(&mut self, plan: LogicalPlan, clauses: &mut Clauses) -> Result<LogicalPlan> {
        let calls = self.different(find_all(clauses.exprs().map(|expr| &*expr), is_window)?.iter());
        let computed = outputs(&calls);
        clauses.rewrite(|expr| rebase(expr, &computed))?;
        let (calls, plan) = self.lift_all(plan, calls)?;
        // A stock window may fail to see that its input is sorted by an expression, so its keys are made columns.
        let all_keys: Vec<Expr> = calls
            .iter()
            .filter_map(keys)
            .flat_map(|(partition, order)| partition.into_iter().chain(order.into_iter().map(|key| key.expr)))
            .collect();
        let computed = self.different(all_keys.iter().filter(|key| key.try_as_col().is_none()));
        let columns = outputs(&computed);
        let mut calls = calls.into_iter().map(|call| rebase(call, &columns)).collect::<Result<Vec<_>>>()?;
        let all = [columns_of(&plan), computed].concat();
        let mut plan = if columns.is_empty() { plan } else { project(plan, all)? };
        while let Some(first) = calls.first().map(keys) {
            plan = LogicalPlan::Window(Window::try_new(
                calls.extract_if(.., |call| keys(call) == first).collect(),
                Arc::new(plan),
            )?);
        }
        Ok(plan)
    }
}
