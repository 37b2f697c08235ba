//! `EXPLAIN` for programs, and the counts that `EXPLAIN ANALYZE` adds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staffa_common::text::format_value;
use staffa_common::{Result, Value};

use crate::execution::{Backends, Execution};
use crate::expr::constant_of;
use crate::pipeline::Pipeline;
use crate::plan::{Expr, JoinKind, Keep, NullKeys, Plan, Program, Route, Slot, SortKey};
use crate::scan::{Question, ScanReport};
use crate::vector::Batch;

/// What each operator did, by its address in the program.
#[derive(Default)]
pub struct Profile(Mutex<HashMap<usize, Observed>>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Observed {
    rows: Arc<AtomicUsize>,
    /// The time until it could give its first row, which covers every pipeline below that had to finish first.
    ready_after: Duration,
    scan: Option<Arc<ScanReport>>,
    /// The lines of an operator that backends ran.
    remote: Option<Vec<String>>,
}

pub(crate) fn address(plan: &Plan) -> usize {
    std::ptr::from_ref(plan).addr()
}

impl Profile {
    /// In the order of [`Program::operators`], which is the same on every node.
    pub(crate) fn export(&self, program: &Program) -> Vec<Option<Observed>> {
        let observed = self.0.lock();
        program.operators().map(|plan| observed.get(&address(plan)).cloned()).collect()
    }

    /// Adds one node's counts.
    pub(crate) fn import(&self, program: &Program, exported: Vec<Option<Observed>>) {
        let mut operators = self.0.lock();
        for (plan, theirs) in program.operators().zip(exported).filter_map(|(plan, own)| Some((plan, own?))) {
            let observed = operators.entry(address(plan)).or_default();
            observed.rows.fetch_add(theirs.rows.load(Relaxed), Relaxed);
            observed.ready_after = observed.ready_after.max(theirs.ready_after);
            if let Some(report) = theirs.scan {
                Arc::get_mut(observed.scan.get_or_insert_default()).into_iter().for_each(|all| all.add(&report));
            }
        }
    }

    pub(crate) fn record_remote(&self, address: usize, lines: Vec<String>) {
        self.0.lock().entry(address).or_default().remote = Some(lines);
    }

    pub(crate) fn record_scan(&self, plan: &Plan, report: Arc<ScanReport>) {
        self.0.lock().entry(address(plan)).or_default().scan = Some(report);
    }

    pub(crate) fn watch(&self, plan: &Plan, pipeline: &mut Pipeline, ready_after: Duration) {
        let mut operators = self.0.lock();
        let observed = operators.entry(address(plan)).or_default();
        observed.ready_after = ready_after;
        let rows = observed.rows.clone();
        pipeline.push(move |batch: Batch| {
            rows.fetch_add(batch.rows, Relaxed);
            Ok(batch)
        });
    }
}

/// Adds the lines of the stock input with this index, at this depth.
pub type ExplainInput<'a> = &'a mut dyn FnMut(usize, usize, &mut Vec<String>) -> Result<()>;

/// Writes one line for each operator, indented by its depth.
struct Lines<'a> {
    program: &'a Program,
    execution: &'a Execution,
    profile: Option<&'a Profile>,
    /// Set while what backends run has yet to be described by them.
    backends: Option<&'a Arc<dyn Backends>>,
    lines: &'a mut Vec<String>,
    input: ExplainInput<'a>,
}

impl Lines<'_> {
    fn add_program(&mut self, depth: usize) -> Result<()> {
        let program = self.program;
        if self.backends.is_some() && program.is_for_backends() {
            return self.add_remote(&program.root, program, depth);
        }
        self.add(&program.root, depth)?;
        for scalar in &program.scalars {
            self.lines.push(format!("{}Subquery {}", "  ".repeat(depth), program.name(scalar.constant)));
            self.add(&scalar.plan, depth + 1)?;
        }
        Ok(())
    }

    fn observed(&self, plan: &Plan) -> Option<Observed> {
        self.profile?.0.lock().get(&address(plan)).cloned()
    }

    fn add_remote(&mut self, plan: &Plan, program: &Program, depth: usize) -> Result<()> {
        let unrun = || self.backends.map_or(Ok(Vec::new()), |backends| backends.explain(program, self.execution));
        let lines = self.observed(plan).and_then(|observed| observed.remote).map_or_else(unrun, Ok)?;
        self.lines.extend(lines.into_iter().map(|line| "  ".repeat(depth) + &line));
        Ok(())
    }

    fn add(&mut self, plan: &Plan, depth: usize) -> Result<()> {
        match plan {
            Plan::Input { index, .. } => return (self.input)(*index, depth, self.lines),
            Plan::Exchange { input, route: Route::KeepFirst } => return self.add(input, depth),
            _ if self.backends.is_some() && plan.is_for_backends() => {
                return self.add_remote(plan, &self.program.part(plan, Vec::new(), &HashMap::default())?, depth);
            }
            _ => {}
        }
        let (indent, observed) = ("  ".repeat(depth), self.observed(plan));
        let counts = observed.as_ref().map(|observed| {
            format!(" [rows={} ready={:.1}ms]", observed.rows.load(Relaxed), observed.ready_after.as_secs_f64() * 1e3)
        });
        self.lines.push(format!("{indent}{}{}", self.program.describe(plan), counts.unwrap_or_default()));
        if let Plan::Scan(scan) = plan {
            let question = || Question::Skipping(self.program.slots.clone(), scan.clone());
            let survey = || self.execution.ask(&question()).map(|answer| Arc::new(answer.skipping));
            let report = observed.and_then(|observed| observed.scan).map_or_else(survey, Ok)?;
            self.lines.push(format!("{indent}  {}", describe_skipping(&report)));
        }
        plan.inputs().into_iter().try_for_each(|child| self.add(child, depth + 1))
    }
}

impl Program {
    pub fn explain(
        &self,
        execution: &Execution,
        depth: usize,
        lines: &mut Vec<String>,
        input: ExplainInput,
    ) -> Result<()> {
        let (profile, backends) = (execution.profile.as_ref(), execution.backends());
        Lines { program: self, execution, profile, backends, lines, input }.add_program(depth)
    }

    /// The lines of a program as backends get it, under a heading.
    pub fn explain_fragment(&self, execution: &Execution, profile: &Profile, heading: String) -> Result<Vec<String>> {
        let (mut lines, input) = (vec![heading], &mut |_, _, _: &mut _| Ok(()));
        Lines { program: self, execution, profile: Some(profile), backends: None, lines: &mut lines, input }
            .add_program(1)?;
        Ok(lines)
    }

    fn name(&self, slot: Slot) -> String {
        self.slots.field(slot).name().clone()
    }

    fn describe(&self, plan: &Plan) -> String {
        fn clause(label: &str, items: impl IntoIterator<Item = String>, separator: &str) -> String {
            let items = Vec::from_iter(items);
            if items.is_empty() { String::new() } else { format!(" {label}{}", items.join(separator)) }
        }
        let sql = describe_expr;
        let names = |label: &str, slots: &[Slot]| clause(label, slots.iter().map(|&slot| self.name(slot)), ", ");
        let order = |keys: &[SortKey]| {
            clause("by ", keys.iter().map(|key| self.name(key.slot) + if key.descending { " DESC" } else { "" }), ", ")
        };
        let limit = |limit: &Option<usize>| clause("limit ", limit.iter().map(usize::to_string), "");
        match plan {
            Plan::Scan(scan) => {
                format!("Scan {}{}", scan.name, clause("where ", scan.filters.iter().map(sql), " AND "))
            }
            Plan::Input { .. } => unreachable!("stock inputs describe themselves"),
            Plan::Blank { rows } => format!("Blank rows={rows}"),
            Plan::Filter { predicate, .. } => format!("Filter {}", sql(predicate)),
            Plan::Compute { columns, .. } => {
                format!("Compute{}", clause("", columns.iter().map(|(_, expr)| sql(expr)), ", "))
            }
            Plan::Join(join) => {
                let equals = if join.nulls == NullKeys::MatchEachOther { "<=>" } else { "=" };
                let keys = join
                    .keys
                    .iter()
                    .map(|&(probe, build)| format!("{} {equals} {}", self.name(probe), self.name(build)));
                format!(
                    "Join {}{}",
                    describe_join(join.kind),
                    clause("on ", keys.chain(join.residual.iter().map(sql)), " AND ")
                )
            }
            Plan::Aggregate { keys, aggregates, .. } => {
                format!(
                    "Aggregate{}{}",
                    names("", &Vec::from_iter(aggregates.iter().map(|own| own.output))),
                    names("by ", keys)
                )
            }
            Plan::Sort { keys, limit: rows, .. } => format!("Sort{}{}", order(keys), limit(rows)),
            Plan::Window(window) => {
                let functions = names("", &Vec::from_iter(window.functions.iter().map(|(_, slot)| *slot)));
                let rows = limit(&window.limit.map(|(_, rows)| rows));
                format!("Window{functions}{}{}{rows}", names("within ", &window.partition), order(&window.order))
            }
            Plan::Limit { skip, fetch, .. } => {
                format!("Limit skip {skip}{}", clause("fetch ", fetch.iter().map(usize::to_string), ""))
            }
            Plan::Union { .. } => "Union".to_owned(),
            Plan::Exchange { route: Route::Shuffle { keys, .. }, .. } => format!("Shuffle{}", names("by ", keys)),
            Plan::Exchange { route, .. } => format!("{route:?}"),
        }
    }
}

/// An expression with its constants as a user would write them.
pub fn describe_expr(expr: &Expr) -> String {
    let spell = |part: Expr| {
        let Some((data_type, value)) = constant_of(&part) else { return Ok(Transformed::no(part)) };
        let text = format_value(&value, data_type);
        let is_quoted = value != Value::Null && (data_type.is_text() || data_type.is_temporal());
        Ok(Transformed::yes(Arc::new(Column::new(&if is_quoted { format!("'{text}'") } else { text }, 0)) as Expr))
    };
    fmt_sql(expr.clone().transform_up(spell).as_ref().map_or(expr, |spelled| &spelled.data).as_ref()).to_string()
}

/// The first input is the probe side, and the second the build side.
fn describe_join(kind: JoinKind) -> String {
    let (side, keep) = match (kind.probe, kind.build) {
        (Keep::None, Keep::None) => return "inner".to_owned(),
        (keep, Keep::None) => ("left", keep),
        (Keep::None, keep) => ("right", keep),
        (keep, _) => ("full", keep),
    };
    let manner = match keep {
        _ if kind.pairs => "outer",
        Keep::Matched => "semi",
        _ => "anti",
    };
    format!("{side} {manner}")
}

fn describe_skipping(report: &ScanReport) -> String {
    let (pruning, read) = (report.pruning, report.blocks_read.load(Relaxed));
    let counts = [("partitions", pruning.partitions), ("tablets", pruning.tablets), ("blocks", (read, pruning.blocks))];
    let counts = counts.map(|(name, (read, all))| format!("{name}={read}/{all} ({} skipped)", all - read)).join(" ");
    if report.runtime_filters == 0 { counts } else { format!("{counts} runtime_filters={}", report.runtime_filters) }
}
