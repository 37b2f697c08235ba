//! Plans and runs queries on threads of their own, so that sockets and Raft never wait behind one.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use staffa_common::ids::TableId;
use staffa_common::session::Parameter;
use staffa_common::{Error, Result, Value};
use staffa_exec::{
    Data, Execution, Held, Membership, MemoryBudget, Profile, Share, blocking_stream, from_datafusion, thread_count,
    wait,
};
use staffa_parser::sqlparser::ast::{Expr, Query};
use staffa_rpc::Network;
use staffa_storage::Storage;
use staffa_txn::Writer;
use tokio::runtime::Handle;

use crate::advisor::Advisor;
use crate::bind::literal_of;
use crate::cache::PlanCache;
use crate::changes::select_values;
use crate::context::QueryContext;
use crate::dispatch::{Dispatcher, table_snapshot};
use crate::explain::explain;
use crate::optimize::config_options;
use crate::place::{PipelineNode, PipelinePlanner};
use crate::planned::Planned;

pub struct Engine {
    network: Arc<Network>,
    /// This process's backend, if it has one.
    storage: Option<Arc<Storage>>,
    writer: Arc<Writer>,
    memory: Arc<MemoryBudget>,
    runtime: Handle,
    cache: PlanCache,
    stock: SessionState,
    pub advisor: Advisor,
}

impl Engine {
    /// Stock operators spill to `spill_dir`, which must exist.
    pub fn new(
        network: Arc<Network>,
        storage: Option<Arc<Storage>>,
        writer: Arc<Writer>,
        memory: Arc<MemoryBudget>,
        spill_dir: &std::path::Path,
        runtime: Handle,
    ) -> Result<Arc<Self>> {
        let config = SessionConfig::from(config_options().as_ref().clone()).with_target_partitions(thread_count());
        let environment =
            RuntimeEnvBuilder::new().with_temp_file_path(spill_dir).build_arc().map_err(from_datafusion)?;
        let stock = SessionStateBuilder::new().with_config(config).with_runtime_env(environment).build();
        let (cache, advisor) = Default::default();
        Ok(Arc::new(Self { network, storage, writer, memory, runtime, cache, stock, advisor }))
    }

    /// The plan that `text` had last time, if it still holds.
    pub fn cached(&self, text: &str, context: &QueryContext) -> Option<Arc<Planned>> {
        self.cache.get(text, context)
    }

    /// With `text`, the plan is kept for the next statement that has that text.
    pub async fn plan(
        self: &Arc<Self>,
        query: Query,
        text: Option<&str>,
        context: &QueryContext,
    ) -> Result<Arc<Planned>> {
        let (engine, own_context) = (self.clone(), context.clone());
        let planned = Arc::new(
            self.off_thread(move || Planned::new(&engine, &query, &own_context).map_err(from_datafusion)).await?,
        );
        text.iter().for_each(|text| self.cache.insert(text, context, &planned));
        Ok(planned)
    }

    /// Dropping the stream stops the query only at its next batch. The context's token stops it sooner.
    pub fn run(
        self: &Arc<Self>,
        planned: Arc<Planned>,
        context: &QueryContext,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (engine, execution) = (self.clone(), Arc::new(self.execution(&planned.tables, context, None)));
        blocking_stream(&self.runtime, move |emit| {
            let mut has_rows = false;
            loop {
                let outcome = engine.execute(&planned, &execution, &mut |batch| {
                    has_rows |= batch.num_rows() > 0;
                    emit(batch)
                });
                if outcome.is_ok() || has_rows || !execution.backends().is_some_and(|backends| backends.can_restart()) {
                    return outcome;
                }
            }
        })
    }

    /// The values of expressions that read no table's row, as in `SET` and `VALUES`.
    pub async fn evaluate(self: &Arc<Self>, exprs: Vec<Expr>, context: &QueryContext) -> Result<Vec<Parameter>> {
        // Planning slows down with the square of a select list's length.
        const PER_QUERY: usize = 128;
        let mut values = exprs.iter().map(|expr| literal_of(expr, context)).collect::<Result<Vec<_>>>()?;
        let mut computed: Vec<_> = values.iter_mut().zip(exprs).filter(|(value, _)| value.is_none()).collect();
        for chunk in computed.chunks_mut(PER_QUERY) {
            let planned =
                self.plan(select_values(chunk.iter().map(|(_, expr)| expr.clone()).collect()), None, context).await?;
            let batches: Vec<RecordBatch> = self.run(planned.clone(), context).try_collect().await?;
            let row = batches
                .iter()
                .find(|batch| batch.num_rows() > 0)
                .ok_or_else(|| Error::internal("a select list gave no row"))?;
            for (((value, _), array), column) in chunk.iter_mut().zip(row.columns()).zip(&planned.columns) {
                **value = Some(Parameter { data_type: column.data_type, value: Value::from_array(array, 0) });
            }
        }
        Ok(values.into_iter().flatten().collect())
    }

    /// The lines of `EXPLAIN`. With `analyze`, the query runs first.
    pub async fn explain(
        self: &Arc<Self>,
        planned: Arc<Planned>,
        analyze: bool,
        context: &QueryContext,
    ) -> Result<Vec<String>> {
        let (engine, execution) =
            (self.clone(), Arc::new(self.execution(&planned.tables, context, analyze.then(Profile::default))));
        let work = move || {
            let (start, mut rows) = (std::time::Instant::now(), 0);
            if analyze {
                engine.execute(&planned, &execution, &mut |batch| {
                    rows += batch.num_rows();
                    Ok(())
                })?;
            }
            let mut lines = Vec::from_iter(
                analyze.then(|| format!("Result [rows={rows} time={:.1}ms]", start.elapsed().as_secs_f64() * 1e3)),
            );
            explain(&planned.plan, &execution, lines.len(), &mut lines).map(|()| lines)
        };
        self.off_thread(work).await
    }

    async fn off_thread<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        self.runtime.spawn_blocking(work).await.map_err(|_| Error::internal("the planner panicked"))?
    }

    pub(crate) fn execution(&self, tables: &[TableId], context: &QueryContext, profile: Option<Profile>) -> Execution {
        let catalog = &context.snapshot;
        let is_alone = catalog.backends.keys().eq([&self.network.node()]);
        let data = match self.storage.as_ref().filter(|_| is_alone) {
            Some(storage) => {
                let whole = |id: &TableId| {
                    (
                        *id,
                        table_snapshot(
                            &catalog.tables[id],
                            (0..catalog.tables[id].shards.len()).map(|bucket| (bucket, Share::WHOLE)),
                        ),
                    )
                };
                Data::Held(Held { storage: storage.clone(), tables: tables.iter().map(whole).collect() })
            }
            None => Data::Elsewhere(Arc::new(Dispatcher {
                network: self.network.clone(),
                writer: self.writer.clone(),
                runtime: self.runtime.clone(),
                snapshot: catalog.clone(),
                cancellation: context.cancellation.clone(),
                spread_from_rows: context.variables.distributed_min_rows(),
                failures: Default::default(),
                can_restart: Default::default(),
            })),
        };
        let memory_limit = context.variables.query_mem_limit().map(|bytes| bytes as usize);
        Execution {
            data,
            mesh: None,
            memory: self.memory.for_query(memory_limit, context.allowance.as_deref()),
            group: context.allowance.clone().map(Membership::new),
            cancellation: context.cancellation.clone(),
            profile,
            pin: Box::new(context.snapshot.clone()),
        }
    }

    /// Blocks until the query ends.
    fn execute(
        &self,
        planned: &Planned,
        execution: &Arc<Execution>,
        emit: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        if let Some(node) = PipelineNode::of(&planned.plan).filter(|node| node.inputs.is_empty()) {
            return node.program.run(execution, emit);
        }
        let start = async {
            let planner =
                DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(PipelinePlanner(execution.clone()))]);
            let plan = planner.create_physical_plan(&planned.plan, &self.stock).await?;
            let environment = RuntimeEnvBuilder::from_runtime_env(self.stock.runtime_env())
                .with_memory_pool(execution.memory.clone());
            execute_stream(plan, Arc::new(TaskContext::from(&self.stock).with_runtime(environment.build_arc()?)))
        };
        let mut batches = self.runtime.block_on(start).map_err(from_datafusion)?;
        while let Some(batch) = wait(&self.runtime, &execution.cancellation, batches.next())? {
            emit(batch.map_err(from_datafusion)?)?;
        }
        Ok(())
    }
}
