//! All use of datafusion-distributed, which carries a query's tasks and their compressed streams.
//!
//! A query is one stage with one task on each backend, placed by us. A task has an output partition for each backend,
//! which that backend reads, and a last one for the frontend. Dropping that last stream cancels the task.

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType as ArrowType, Field, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result as DataFusionResult, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    DistributedConfig, DistributedExt, ExecuteTaskRequest, MaybeEncoded, ProducerHead, SetPlanRequest, TaskKey, Worker,
    WorkerChannel, WorkerQueryContext,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::Network;

use super::fragment::{Message, Task};
use super::{decode, encode};
use crate::execution::to_datafusion;
use crate::plan::Expr;

/// What a reader holds of one stream before the sender is made to wait.
const BUFFERED_BYTES: usize = 1 << 20;

pub type Messages = BoxStream<'static, Result<Message>>;
/// Gives a task's output partitions. Nothing runs until the last is read.
type Open = Arc<dyn Fn(Task) -> Vec<Messages> + Send + Sync>;

static SCHEMA: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("message", ArrowType::LargeBinary, false)])));
static CLIENT: LazyLock<Arc<TaskContext>> = LazyLock::new(|| session(None).task_ctx());

/// Has none of DataFusion's functions, since a program brings its own and they are most of what a task costs to start.
fn session(open: Option<Open>) -> SessionState {
    let mut options = DistributedConfig::default();
    options.worker_connection_buffer_budget_bytes = BUFFERED_BYTES;
    let config = SessionConfig::new().with_option_extension(options).with_distributed_user_codec(Codec(open));
    SessionStateBuilder::new().with_config(config).build()
}

pub fn serve(network: &Network, open: impl Fn(Task) -> Vec<Messages> + Send + Sync + 'static) {
    let open: Open = Arc::new(open);
    let state = LazyLock::new(move || session(Some(open)));
    let worker = Worker::from_session_builder(move |_: WorkerQueryContext| std::future::ready(Ok(state.clone())));
    network.mount(worker.into_worker_server());
}

fn key(query: u128, place: usize) -> TaskKey {
    TaskKey { query_id: uuid::Uuid::from_u128(query), stage_id: 0, task_number: place }
}

async fn connect(network: &Network, node: NodeId) -> Result<Box<dyn WorkerChannel>> {
    Ok(create_worker_client(BoxCloneSyncChannel::new(network.channel(node).await?)))
}

/// A task reports its own errors as messages, so any other is the node's or the network's.
fn broken(node: NodeId) -> impl Fn(DataFusionError) -> Error {
    move |error| {
        Error::new(ErrorKind::Unavailable, format!("backend {node} stopped during the query: {}", error.message()))
    }
}

/// Gives a backend its task. It keeps the task's streams for as long as the result is held.
pub async fn place(network: &Network, task: &Task) -> Result<impl Send + use<>> {
    let node = task.nodes[task.place].0;
    let request = SetPlanRequest {
        task_key: key(task.query, task.place),
        task_count: task.nodes.len(),
        plan: MaybeEncoded::Decoded(Arc::new(TaskExec::new(encode(task)?, Vec::new()))),
        work_unit_feed_declarations: Vec::new(),
        target_worker_url: url::Url::parse(&format!("node:{node}")).map_err(Error::internal)?,
        query_start_time_ns: 0,
    };
    let (held, released) = tokio::sync::oneshot::channel::<()>();
    let control = futures::stream::once(released).filter_map(async |_| None).boxed();
    let mut worker = connect(network, node).await?;
    let replies = worker.coordinator_channel(Default::default(), request, control, Default::default(), &CLIENT).await;
    Ok((held, replies.map_err(broken(node))?))
}

/// One output partition of the task at `place`, which runs on `node`.
pub async fn read(network: &Network, query: u128, node: NodeId, place: usize, partition: usize) -> Result<Messages> {
    let request = ExecuteTaskRequest {
        task_key: key(query, place),
        target_partition_start: partition,
        target_partition_end: partition + 1,
        producer_head: ProducerHead::None,
    };
    let mut worker = connect(network, node).await?;
    let streams = worker.execute_task(Default::default(), request, ExecutionPlanMetricsSet::new(), &CLIENT).await;
    let batches = futures::stream::iter(streams.map_err(broken(node))?).flatten().map_err(broken(node));
    Ok(batches.and_then(|batch| std::future::ready(decode(batch.column(0).as_binary::<i64>().value_data()))).boxed())
}

fn to_batch(message: &Message) -> Result<RecordBatch> {
    let bytes = Buffer::from(encode(message)?);
    let array = LargeBinaryArray::try_new(OffsetBuffer::from_lengths([bytes.len()]), bytes, None)?;
    Ok(RecordBatch::try_new(SCHEMA.clone(), vec![Arc::new(array)])?)
}

/// An encoded [`Task`] on the frontend, and its output partitions on the backend.
struct TaskExec {
    encoded: Bytes,
    partitions: Vec<Mutex<Option<Messages>>>,
    properties: Arc<PlanProperties>,
}

impl TaskExec {
    fn new(encoded: Bytes, partitions: Vec<Messages>) -> Self {
        let partitioning = Partitioning::UnknownPartitioning(partitions.len());
        let equivalences = EquivalenceProperties::new(SCHEMA.clone());
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Both, Boundedness::Bounded).into();
        Self { encoded, partitions: partitions.into_iter().map(|own| Mutex::new(Some(own))).collect(), properties }
    }
}

impl fmt::Debug for TaskExec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "TaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expr) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let messages = self.partitions[partition].lock().take();
        let messages = messages.ok_or_else(|| internal_datafusion_err!("a task's stream is read once"))?;
        let batches = messages.map(|message| to_batch(&message?)).map_err(to_datafusion);
        Ok(Box::pin(RecordBatchStreamAdapter::new(SCHEMA.clone(), batches)))
    }
}

struct Codec(Option<Open>);

impl fmt::Debug for Codec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let open = self.0.as_ref().ok_or_else(|| internal_datafusion_err!("only backends take tasks"))?;
        Ok(Arc::new(TaskExec::new(Bytes::new(), open(decode(bytes).map_err(to_datafusion)?))))
    }

    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        let task = plan.downcast_ref::<TaskExec>().ok_or_else(|| internal_datafusion_err!("only tasks are sent"))?;
        out.extend_from_slice(&task.encoded);
        Ok(())
    }
}
