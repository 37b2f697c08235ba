//! A program as a DataFusion operator, so that pipelines and stock operators can feed each other.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use staffa_common::{Error, Result};
use tokio::runtime::Handle;

use crate::arrays::{to_vector, unshared};
use crate::compile::run;
use crate::execution::{Execution, cancelled, from_datafusion, to_datafusion, wait};
use crate::pipeline::{Emit, Layout, Pipeline, Source};
use crate::plan::{Expr, Program, Slot};
use crate::turns;
use crate::vector::Batch;

/// Runs `produce` on a blocking thread of `runtime`, a few batches ahead of the reader. Dropping the stream stops it
/// at its next batch.
pub fn blocking_stream<T: Send + 'static>(
    runtime: &Handle,
    produce: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    // The end is a message of its own, so that a thread that never ran cannot pass for an empty result.
    let (sender, receiver) = tokio::sync::mpsc::channel(4);
    runtime.spawn_blocking(move || {
        let send = &mut |batch| turns::without(|| sender.blocking_send(Ok(Some(batch)))).map_err(|_| cancelled());
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| produce(send)));
        turns::give_back();
        _ = sender.blocking_send(outcome.unwrap_or_else(|_| Err(Error::internal("the query panicked"))).map(|()| None));
    });
    let next = |mut receiver: tokio::sync::mpsc::Receiver<Result<Option<T>>>| async move {
        Ok(receiver.recv().await.ok_or_else(cancelled)??.map(|batch| (batch, receiver)))
    };
    futures::stream::try_unfold(receiver, next).boxed()
}

/// The output of an operator of ours, for a stock one. Nothing runs until the first batch is asked for, since a stock
/// operator may open inputs that it never reads.
pub fn operator_stream(
    schema: SchemaRef,
    produce: impl FnOnce(&mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> + Send + 'static,
) -> SendableRecordBatchStream {
    let start = async move { blocking_stream(&Handle::current(), |emit| produce(&mut |batch| emit(unshared(batch)?))) };
    Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::once(start).flatten().map_err(to_datafusion)))
}

impl Program {
    /// Runs a program that has no stock inputs, on the calling thread.
    pub fn run(&self, execution: &Arc<Execution>, emit: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let outcome = run(self, execution, None, emit);
        turns::give_back();
        outcome
    }
}

#[derive(Clone)]
pub struct PipelineExec {
    program: Arc<Program>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    execution: Arc<Execution>,
    properties: Arc<PlanProperties>,
}

impl PipelineExec {
    pub fn new(program: Arc<Program>, inputs: Vec<Arc<dyn ExecutionPlan>>, execution: Arc<Execution>) -> Self {
        let equivalences = EquivalenceProperties::new(program.output_schema.clone());
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        Self { program, inputs, execution, properties: Arc::new(properties) }
    }
}

impl fmt::Debug for PipelineExec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl DisplayAs for PipelineExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for PipelineExec {
    fn name(&self) -> &str {
        "PipelineExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    /// A program's expressions are over its own slots, so there is nothing in them for DataFusion to visit.
    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expr) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let (program, execution) = (self.program.clone(), self.execution.clone());
        let inputs = StockInputs { plans: self.inputs.clone(), context, runtime: Handle::current() };
        Ok(operator_stream(self.schema(), move |emit| run(&program, &execution, Some(&inputs), emit)))
    }
}

#[derive(Clone)]
pub struct StockInputs {
    plans: Vec<Arc<dyn ExecutionPlan>>,
    context: Arc<TaskContext>,
    runtime: Handle,
}

impl StockInputs {
    /// Blocks until the input at `index` ends.
    pub fn read(&self, index: usize, execution: &Execution, emit: EmitArrow) -> Result<()> {
        let _entered = self.runtime.enter();
        let mut stream = execute_stream(self.plans[index].clone(), self.context.clone()).map_err(from_datafusion)?;
        while let Some(batch) = wait(&self.runtime, &execution.cancellation, stream.next())? {
            emit(batch.map_err(from_datafusion)?)?;
        }
        Ok(())
    }
}

pub type EmitArrow<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

struct ArrowSource<Read> {
    read: Read,
    /// The batches' column for each of the layout's.
    columns: Vec<usize>,
    layout: Layout,
}

/// The `needed` slots of the batches that `read` gives, whose slots are `columns`.
pub fn from_arrow(
    columns: &[Slot],
    needed: &BTreeSet<Slot>,
    slots: &SchemaRef,
    read: impl Fn(EmitArrow) -> Result<()> + Send + Sync + 'static,
) -> Result<Pipeline> {
    let wanted: Vec<usize> = (0..columns.len()).filter(|&column| needed.contains(&columns[column])).collect();
    let layout = Layout::of_types(wanted.iter().map(|&column| columns[column]), slots)?;
    let source = ArrowSource { read, columns: wanted, layout: layout.clone() };
    Ok(Pipeline { is_filtered: true, expands: true, can_repeat: false, ..Pipeline::new(source, layout, u64::MAX) })
}

impl<Read: Fn(EmitArrow) -> Result<()> + Send + Sync> Source for ArrowSource<Read> {
    fn morsels(&self) -> usize {
        1
    }

    fn read(&self, _: usize, emit: Emit) -> Result<()> {
        (self.read)(&mut |batch| {
            let columns = self.columns.iter().zip(&self.layout.0);
            let columns = columns.map(|(&column, (_, shape))| to_vector(batch.column(column), shape.data_type));
            Batch { rows: batch.num_rows(), columns: columns.collect::<Result<_>>()? }.split().try_for_each(&mut *emit)
        })
    }
}
