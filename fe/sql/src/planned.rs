//! From a template and its values to a plan that can run on any snapshot with the same definitions.

use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;

use crate::context::QueryContext;
use crate::engine::Engine;
use crate::optimize::optimize;
use crate::place::place;
use crate::template::{Instance, Template};

pub struct Planned {
    pub(crate) instance: Instance,
    pub(crate) plan: LogicalPlan,
    pub(crate) uses_view: bool,
}

impl std::ops::Deref for Planned {
    type Target = Template;

    fn deref(&self) -> &Template {
        &self.instance.template
    }
}

impl Planned {
    /// Blocks, and recurses as deeply as the query nests.
    pub(crate) fn new(engine: &Engine, instance: Instance, context: &QueryContext) -> Result<Self> {
        let template = &instance.template;
        let plan = match template.tables.len() > 1 && !instance.values.is_empty() {
            // Some conditions cross a join only when their values are known.
            true => optimize(instance.filled(&template.rewritten.plan)?, &context.cancellation)?,
            false => instance.filled(&template.optimized)?,
        };
        let uses_view = template.rewritten.uses_view;
        match Self::placed(engine, instance.clone(), plan, uses_view, context) {
            Err(_) if uses_view => Self::without_views(engine, instance, context),
            outcome => outcome,
        }
    }

    pub(crate) fn without_views(engine: &Engine, instance: Instance, context: &QueryContext) -> Result<Self> {
        let plan = optimize(instance.filled(&instance.template.bound)?, &context.cancellation)?;
        Self::placed(engine, instance, plan, false, context)
    }

    fn placed(
        engine: &Engine,
        instance: Instance,
        mut plan: LogicalPlan,
        uses_view: bool,
        context: &QueryContext,
    ) -> Result<Self> {
        if context.variables.enable_fast_paths() && !context.is_preparing {
            plan = place(&plan, &engine.execution(&instance.template.tables, context, None))?;
        }
        Ok(Self { instance, plan, uses_view })
    }
}
