//! What a frontend sends to backends, and what they send back and to each other.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::expressions::Literal;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use staffa_common::allowance::Allowance;
use staffa_common::ids::{NodeId, TableId};
use staffa_common::{Error, Result};
use staffa_rpc::Call;

use crate::execution::TableSnapshot;
use crate::explain::Observed;
use crate::plan::{Plan, Program, ScalarSubquery, Slot, slots_of};
use crate::portable::is_portable;
use crate::scan::{Answer, Question};

/// One backend's share of a query.
#[derive(Clone)]
pub struct Fragment {
    pub node: NodeId,
    pub tables: Vec<(TableId, TableSnapshot)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub query: u128,
    /// Encoded apart, since a backend keeps the programs that it has decoded.
    pub program: Bytes,
    /// Every node that runs the query, with its address.
    pub nodes: Vec<(NodeId, String)>,
    /// This one's place in `nodes`.
    pub place: usize,
    pub tables: Vec<(TableId, TableSnapshot)>,
    pub memory_limit: Option<usize>,
    pub allowance: Option<Arc<Allowance>>,
    pub is_profiled: bool,
}

impl Call for Task {
    const NAME: &'static str = "query.run";
    type Reply = Message;
    const IS_BULK: bool = true;
}

#[derive(Serialize, Deserialize)]
pub struct Inquiry {
    pub question: Question,
    pub tables: Vec<(TableId, TableSnapshot)>,
}

impl Call for Inquiry {
    const NAME: &'static str = "query.ask";
    type Reply = Answer;
}

/// Every stream between nodes ends in `Done` or `Failed`.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// Packed batches, or whatever else the round is about. A result is one round.
    Data {
        round: usize,
        bytes: Bytes,
    },
    /// The sender has no more for this round.
    End {
        round: usize,
    },
    Done(Vec<Option<Observed>>),
    Failed(Failure),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub error: Error,
    /// The backend at fault, if another might do better.
    pub node: Option<NodeId>,
}

impl Failure {
    pub fn on(node: NodeId, error: Error) -> Self {
        Self { node: error.is_replica_fault().then_some(node), error }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, node: None }
    }
}

/// Whether the operators read a table and need nothing that only the frontend has.
fn are_for_backends<'a>(operators: impl Iterator<Item = &'a Plan>) -> bool {
    let mut scans = false;
    for plan in operators {
        if matches!(plan, Plan::Input { .. }) || !plan.expressions().into_iter().all(is_portable) {
            return false;
        }
        scans |= matches!(plan, Plan::Scan(_));
    }
    scans
}

impl Plan {
    pub(crate) fn is_for_backends(&self) -> bool {
        are_for_backends(self.operators())
    }
}

impl Program {
    pub fn is_for_backends(&self) -> bool {
        are_for_backends(self.operators())
    }

    /// One of this program's operators as a program of its own, which carries the subqueries' values that it reads.
    pub(crate) fn part(&self, plan: &Plan, output: Vec<Slot>, constants: &HashMap<Slot, ScalarValue>) -> Result<Self> {
        let read: std::collections::BTreeSet<Slot> =
            plan.operators().flat_map(Plan::expressions).flat_map(slots_of).collect();
        let scalar = |slot: Slot| {
            let columns = vec![(slot, Arc::new(Literal::new(constants.get(&slot)?.clone())) as _)];
            let plan = Plan::Compute { input: Box::new(Plan::Blank { rows: 1 }), columns };
            Some(ScalarSubquery { plan, column: slot, constant: slot })
        };
        let (scalars, output_schema) =
            (read.into_iter().filter_map(scalar).collect(), self.slots.project(&output)?.into());
        Ok(Self { slots: self.slots.clone(), scalars, root: plan.clone(), output, output_schema })
    }
}
