//! Plans and runs queries on threads of their own, so that sockets and Raft never wait behind one.

use std::sync::Arc;
use std::time::Instant;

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
use staffa_common::{Error, ErrorKind, Result, Value};
use staffa_exec::{
    Data, Execution, Held, Membership, MemoryBudget, Profile, Share, blocking_stream, from_datafusion, thread_count,
    wait,
};
use staffa_lookup::Courier;
use staffa_parser::sqlparser::ast::{Expr, Query};
use staffa_rpc::Network;
use staffa_storage::Storage;
use staffa_txn::Writer;
use tokio::runtime::Handle;

use crate::advisor::Advisor;
use crate::bind::literal_of;
use crate::cache::{Key, PlanCache};
use crate::changes::select_values;
use crate::context::QueryContext;
use crate::dispatch::{Dispatcher, table_snapshot};
use crate::explain::explain;
use crate::optimize::config_options;
use crate::place::{PipelineNode, PipelinePlanner};
use crate::planned::Planned;
use crate::template::Instance;

pub struct Engine {
    pub(crate) network: Arc<Network>,
    /// This process's backend, if it has one.
    pub(crate) storage: Option<Arc<Storage>>,
    pub(crate) courier: Arc<Courier>,
    pub(crate) writer: Arc<Writer>,
    memory: Arc<MemoryBudget>,
    pub(crate) runtime: Handle,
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
        let (courier, cache, advisor) = Default::default();
        Ok(Arc::new(Self { network, storage, courier, writer, memory, runtime, cache, stock, advisor }))
    }

    /// The template that a text of this shape had last time, if it still holds.
    pub fn cached(&self, text: &str, context: &QueryContext) -> Option<Instance> {
        self.cache.instance(text, context)
    }

    /// With `text`, the template is kept for the next statement that has its shape.
    pub async fn instance(
        self: &Arc<Self>,
        query: Query,
        text: Option<&str>,
        context: &QueryContext,
    ) -> Result<Instance> {
        let (engine, text, context) = (self.clone(), text.map(str::to_owned), context.clone());
        self.off_thread(move || {
            let keyed = text.as_deref().and_then(|text| Some((text, Key::of(text, &context)?)));
            let lifted = keyed.as_ref().map(|(text, (_, literals))| (*text, literals));
            let (instance, guards) = Instance::new(&query, lifted, &context).map_err(from_datafusion)?;
            if let Some((_, (key, literals))) = keyed.filter(|_| instance.template.is_kept) {
                engine.cache.insert_template(key, &literals, guards, &instance.template);
            }
            Ok(instance)
        })
        .await
    }

    /// What pipelines run for `instance`.
    pub async fn placed(self: &Arc<Self>, instance: Instance, context: &QueryContext) -> Result<Arc<Planned>> {
        if let Some(planned) = self.cache.plan(&instance, context) {
            return Ok(planned);
        }
        let (engine, own_context) = (self.clone(), context.clone());
        let place = move || Planned::new(&engine, instance, &own_context).map_err(from_datafusion);
        let planned = Arc::new(self.off_thread(place).await?);
        // One that had to do without its view may not have to next time.
        if planned.is_kept && planned.uses_view == planned.rewritten.uses_view {
            self.cache.insert_plan(&planned, context);
        }
        Ok(planned)
    }

    /// For a statement that is not cached, and runs in pipelines whatever its size.
    pub async fn plan(self: &Arc<Self>, query: Query, context: &QueryContext) -> Result<Arc<Planned>> {
        let (engine, context) = (self.clone(), context.clone());
        let plan = move || Planned::new(&engine, Instance::new(&query, None, &context)?.0, &context);
        self.off_thread(move || plan().map(Arc::new).map_err(from_datafusion)).await
    }

    /// Dropping the stream stops the query only at its next batch. The context's token stops it sooner.
    pub fn run(
        self: &Arc<Self>,
        mut planned: Arc<Planned>,
        context: &QueryContext,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (engine, execution) = (self.clone(), Arc::new(self.execution(&planned.tables, context, None)));
        let context = planned.uses_view.then(|| context.clone());
        blocking_stream(&self.runtime, move |emit| {
            let (start, mut has_rows) = (Instant::now(), false);
            loop {
                let outcome = engine.execute(&planned, &execution, &mut |batch| {
                    has_rows |= batch.num_rows() > 0;
                    emit(batch)
                });
                let Err(error) = outcome else {
                    planned.shape.iter().for_each(|shape| engine.advisor.record(shape, start.elapsed()));
                    return Ok(());
                };
                match &context {
                    _ if has_rows => return Err(error),
                    _ if execution.backends().is_some_and(|backends| backends.can_restart()) => {}
                    Some(context) => planned = engine.after_failure(&planned, error, context)?,
                    None => return Err(error),
                }
            }
        })
    }

    /// If a view was read, the table gives the answer, or the error that the user should see. Blocks.
    fn after_failure(&self, planned: &Planned, error: Error, context: &QueryContext) -> Result<Arc<Planned>> {
        if !planned.uses_view || error.kind == ErrorKind::Cancelled {
            return Err(error);
        }
        Planned::without_views(self, planned.instance.clone(), context).map(Arc::new).map_err(from_datafusion)
    }

    /// The values of expressions that read no table's row, as in `SET` and `VALUES`.
    pub async fn evaluate(self: &Arc<Self>, exprs: Vec<Expr>, context: &QueryContext) -> Result<Vec<Parameter>> {
        // Planning slows down with the square of a select list's length.
        const PER_QUERY: usize = 128;
        let mut values = exprs.iter().map(|expr| literal_of(expr, context)).collect::<Result<Vec<_>>>()?;
        let mut computed: Vec<_> = values.iter_mut().zip(exprs).filter(|(value, _)| value.is_none()).collect();
        for chunk in computed.chunks_mut(PER_QUERY) {
            let planned =
                self.plan(select_values(chunk.iter().map(|(_, expr)| expr.clone()).collect()), context).await?;
            let batches: Vec<RecordBatch> = self.run(planned.clone(), context).try_collect().await?;
            let row = batches
                .iter()
                .find(|batch| batch.num_rows() > 0)
                .ok_or_else(|| Error::internal("a select list gave no row"))?;
            for (((value, _), array), column) in chunk.iter_mut().zip(row.columns()).zip(planned.columns.iter()) {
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
        let (engine, context) = (self.clone(), context.clone());
        self.off_thread(move || {
            let mut lines = engine.describe(&planned, analyze, &context).or_else(|error| {
                let note = format!("The table answers this time: {}", error.message);
                let plain = engine.after_failure(&planned, error, &context)?;
                engine.describe(&plain, analyze, &context).map(|lines| [lines, vec![note]].concat())
            })?;
            lines.splice(..0, planned.small_in(&context).filter(|_| !analyze).map(|_| "Small query".to_owned()));
            lines.extend(planned.rewritten.notes.iter().cloned());
            Ok(lines)
        })
        .await
    }

    fn describe(&self, planned: &Planned, analyze: bool, context: &QueryContext) -> Result<Vec<String>> {
        let execution = Arc::new(self.execution(&planned.tables, context, analyze.then(Profile::default)));
        let (start, mut rows, mut lines) = (Instant::now(), 0, Vec::new());
        if analyze {
            self.execute(planned, &execution, &mut |batch| {
                rows += batch.num_rows();
                Ok(())
            })?;
            lines.push(format!("Result [rows={rows} time={:.1}ms]", start.elapsed().as_secs_f64() * 1e3));
        }
        explain(&planned.plan, &execution, lines.len(), &mut lines).map(|()| lines)
    }

    pub(crate) async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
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
            seniority: Default::default(),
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
