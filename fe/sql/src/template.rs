//! What a statement's text plans to, whatever the values of its parameters.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};
use staffa_common::Value;
use staffa_common::ids::TableId;
use staffa_common::session::ResultColumn;
use staffa_common::types::MICROS_PER_SECOND;
use staffa_lookup::SmallQuery;
use staffa_parser::sqlparser::ast::Query;

use crate::advisor::Shape;
use crate::bind::{Bound, Lifted, Lifting, bind, constant};
use crate::context::QueryContext;
use crate::formulas::{parameter_of, unsealed};
use crate::literals::Literals;
use crate::optimize::{finish, optimize, simplify};
use crate::sizes::Sizes;
use crate::small::small_query;
use crate::views::{Rewritten, rewrite};

/// The choice of a view, and of the small-query path, goes by the tables' sizes. They are looked at again this often.
pub const REVIEW_MICROS: i64 = MICROS_PER_SECOND;

pub struct Template {
    pub columns: Arc<[ResultColumn]>,
    /// Every table that the query reads.
    pub tables: Vec<TableId>,
    /// Whether the query has its own `LIMIT`, which overrides `sql_select_limit`.
    pub has_limit: bool,
    /// Random.
    pub(crate) id: u128,
    pub(crate) schema: SchemaRef,
    pub(crate) parameters: Vec<Lifted>,
    /// As it was written. If a view fails, this answers.
    pub(crate) bound: LogicalPlan,
    /// With views in place of tables.
    pub(crate) rewritten: Rewritten,
    pub(crate) optimized: LogicalPlan,
    pub(crate) small: Option<Arc<SmallQuery>>,
    /// For the advisor, if no view answers.
    pub(crate) shape: Option<Arc<Shape>>,
    /// Until when the same text means the same, in UTC, given the same definitions.
    pub(crate) valid_until: i64,
    /// Whether it serves later statements.
    pub(crate) is_kept: bool,
    pub(crate) sizes: Sizes,
    pub(crate) review_at: AtomicI64,
}

impl Template {
    /// The plan for the small-query path, if there is one and the session takes that path.
    pub(crate) fn small_in(&self, context: &QueryContext) -> Option<&Arc<SmallQuery>> {
        self.small.as_ref().filter(|_| context.variables.enable_small_queries())
    }
}

/// A template, with the values that one statement gives its parameters.
#[derive(Clone)]
pub struct Instance {
    pub template: Arc<Template>,
    pub(crate) values: Vec<Value>,
}

impl Instance {
    /// Blocks, and recurses as deeply as the query nests. With `text`, its literals are lifted where they can be.
    /// Also gives those of them that were bound as they are.
    pub(crate) fn new(
        query: &Query,
        text: Option<(&str, &Literals)>,
        context: &QueryContext,
    ) -> Result<(Self, Vec<usize>)> {
        let Bound { plan: bound, columns, tables, valid_until, lifting } = bind(query, context, text)?;
        let Lifting { parameters, values, kept } = lifting;
        let is_fast = context.variables.enable_fast_paths() && !context.is_preparing;
        let has_views = tables.iter().any(|table| !context.snapshot.tables[table].views.is_empty());
        let mut rewritten = Rewritten { plan: bound.clone(), uses_view: false, notes: Vec::new() };
        let optimized = if is_fast && has_views {
            rewritten = rewrite(simplify(bound.clone(), &context.cancellation)?, context)?;
            finish(rewritten.plan.clone(), &context.cancellation)?
        } else if context.is_preparing {
            bound.clone()
        } else {
            optimize(bound.clone(), &context.cancellation)?
        };
        let is_lifted =
            |literal: &usize| !kept.contains(literal) && parameters.iter().any(|own| own.literal == *literal);
        let guards =
            (0..text.map_or(0, |(_, literals)| literals.list.len())).filter(|literal| !is_lifted(literal)).collect();
        let fields = columns.iter().map(|column| Field::new(&column.name, column.data_type.arrow(), true));
        let template = Template {
            id: uuid::Uuid::new_v4().as_u128(),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            has_limit: query.limit_clause.is_some(),
            small: is_fast.then(|| small_query(&optimized, context)).flatten().map(Arc::new),
            shape: (is_fast && !rewritten.uses_view).then(|| Shape::of(query, context)).flatten(),
            sizes: Sizes::of(&tables, &context.snapshot),
            is_kept: text.is_some() && valid_until > context.now_micros,
            review_at: AtomicI64::new(context.now_micros + REVIEW_MICROS),
            columns: columns.into(),
            tables,
            parameters,
            bound,
            rewritten,
            optimized,
            valid_until,
        };
        Ok((Self { template: Arc::new(template), values }, guards))
    }

    /// One of the template's plans, with the values in place of its parameters.
    pub(crate) fn filled(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        if self.values.is_empty() {
            return Ok(plan.clone());
        }
        let fill = |part: Expr| match if let Expr::Placeholder(own) = &part { parameter_of(own) } else { None } {
            Some(place) => {
                constant(self.template.parameters[place].data_type, &self.values[place]).map(Transformed::yes)
            }
            None if !std::ptr::eq(unsealed(&part), &part) => Ok(Transformed::yes(unsealed(&part).clone())),
            None => Ok(Transformed::no(part)),
        };
        let fill_node = |node: LogicalPlan| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr.transform_up(fill)?.update_data(|expr| name.restore(expr)))
            })
        };
        Ok(plan.clone().transform_up_with_subqueries(fill_node)?.data)
    }
}
