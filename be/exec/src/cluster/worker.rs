//! A backend's side of a query.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use quick_cache::sync::Cache;
use staffa_common::{Error, Result};
use staffa_rpc::Network;
use staffa_storage::Storage;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Sender, channel};
use tokio_util::sync::CancellationToken;

use super::fragment::{Failure, Inquiry, Message, Task};
use super::mesh::lost;
use super::transport::{self, Messages};
use super::{Mesh, decode};
use crate::compile::run_here;
use crate::execution::{Data, Execution, Held, cancelled};
use crate::explain::Profile;
use crate::memory::MemoryBudget;
use crate::node::blocking_stream;
use crate::packing::{Known, MESSAGE_BYTES, pack};
use crate::plan::Program;
use crate::turns::Membership;

const PROGRAMS: usize = 1024;
/// A longer program is seldom sent twice.
const MAX_KEPT_PROGRAM_BYTES: usize = 64 << 10;
const QUEUED_MESSAGES: usize = 8;

pub struct Fragments {
    network: Weak<Network>,
    storage: Arc<Storage>,
    memory: Arc<MemoryBudget>,
    runtime: Handle,
    programs: Cache<Bytes, Arc<Program>>,
}

impl Fragments {
    /// Answers frontends from now on, on the blocking threads of `runtime`.
    pub fn serve(network: &Arc<Network>, storage: Arc<Storage>, memory: Arc<MemoryBudget>, runtime: Handle) {
        let fragments = Arc::new(Self {
            network: Arc::downgrade(network),
            storage,
            memory,
            runtime,
            programs: Cache::new(PROGRAMS),
        });
        let (for_inquiries, for_tasks) = (fragments.clone(), fragments.clone());
        network.handle(move |_, Inquiry { question, tables }| {
            let held = Held { storage: for_inquiries.storage.clone(), tables: tables.into_iter().collect() };
            for_inquiries
                .runtime
                .spawn_blocking(move || held.answer(&question))
                .map(|own| own.map_err(Error::internal)?)
        });
        network.handle_stream(move |_, task: Task| for_tasks.start(task, Vec::new()));
        transport::serve(network, move |task| fragments.open(task));
    }

    /// A stream for each of the query's backends, then the result.
    fn open(self: &Arc<Self>, task: Task) -> Vec<Messages> {
        let outbox = |_| {
            let (sender, mut receiver) = channel(QUEUED_MESSAGES);
            (sender, futures::stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).boxed())
        };
        let (outboxes, mut streams): (Vec<_>, Vec<_>) = task.nodes.iter().map(outbox).unzip();
        let fragments = self.clone();
        streams.push(futures::stream::once(async move { fragments.start(task, outboxes) }).flatten().boxed());
        streams
    }

    /// Dropping the result stops the task.
    fn start(self: &Arc<Self>, task: Task, outboxes: Vec<Sender<Message>>) -> Messages {
        let (fragments, cancellation) = (self.clone(), CancellationToken::new());
        let guard = cancellation.clone().drop_guard();
        let messages = blocking_stream(&self.runtime, move |emit| fragments.run(task, outboxes, cancellation, emit));
        messages.inspect(move |_| _ = &guard).boxed()
    }

    fn run(
        &self,
        mut task: Task,
        outboxes: Vec<Sender<Message>>,
        cancellation: CancellationToken,
        emit: &mut dyn FnMut(Message) -> Result<()>,
    ) -> Result<()> {
        let memory = self.memory.for_query(task.memory_limit, task.allowance.as_deref());
        let nodes = task.nodes.iter().map(|(node, _)| *node).collect();
        let mesh = (task.nodes.len() > 1).then(|| Arc::new(Mesh::new(task.place, nodes, outboxes, &memory)));
        let _listening = mesh.as_ref().map(|mesh| self.listen(&task, mesh, &cancellation)).transpose()?;
        let execution = Arc::new(Execution {
            seniority: Default::default(),
            data: Data::Held(Held { storage: self.storage.clone(), tables: task.tables.drain(..).collect() }),
            mesh,
            memory,
            group: task.allowance.take().map(Membership::new),
            cancellation,
            profile: task.is_profiled.then(Profile::default),
            // The frontend holds the snapshot.
            pin: Box::new(()),
        });
        let outcome = self.program(&task.program).and_then(|program| {
            send_rows(&program, &execution, emit)?;
            Ok(execution.profile.as_ref().map(|profile| profile.export(&program)).unwrap_or_default())
        });
        let outcome = outcome.map_err(|error| {
            let own = Failure::on(task.nodes[task.place].0, error);
            // If another node failed first, this error only follows from that one.
            execution.mesh.as_ref().map_or(own.clone(), |mesh| mesh.fail(own))
        });
        // If only this node has lost the frontend, the others must not report the query as cancelled.
        let is_abandoned = execution.cancellation.is_cancelled();
        let failure =
            outcome.as_ref().err().map(|own| if is_abandoned { lost(task.nodes[task.place].0) } else { own.clone() });
        let told = emit(outcome.map_or_else(Message::Failed, Message::Done));
        execution.mesh.iter().for_each(|mesh| mesh.close(failure.as_ref()));
        told
    }

    fn program(&self, encoded: &Bytes) -> Result<Arc<Program>> {
        match encoded.len() {
            ..=MAX_KEPT_PROGRAM_BYTES => self.programs.get_or_insert_with(encoded, || decode(encoded)),
            _ => decode(encoded),
        }
    }

    /// Reads the other backends' streams until the task is cancelled, or has ended.
    fn listen(&self, task: &Task, mesh: &Arc<Mesh>, cancellation: &CancellationToken) -> Result<impl Sized + use<>> {
        let network = self.network.upgrade().ok_or_else(cancelled)?;
        let stop = cancellation.child_token();
        for place in mesh.others() {
            let (query, node, own) = (task.query, task.nodes[place].0, task.place);
            network.learn(node, &task.nodes[place].1);
            let (own_network, mesh) = (network.clone(), mesh.clone());
            network.spawn(
                stop.clone()
                    .run_until_cancelled_owned(async move {
                        match transport::read(&own_network, query, node, place, own).await {
                            Ok(messages) => mesh.listen(node, messages).await,
                            Err(error) => _ = mesh.fail(Failure::on(node, error)),
                        }
                    })
                    .map(drop),
            );
        }
        let (mesh, stopped) = (mesh.clone(), stop.clone());
        self.runtime.spawn(async move {
            stopped.cancelled().await;
            mesh.fail(cancelled().into());
        });
        Ok(stop.drop_guard())
    }
}

fn send_rows(program: &Program, execution: &Arc<Execution>, emit: &mut dyn FnMut(Message) -> Result<()>) -> Result<()> {
    let mut unsent = Vec::new();
    let mut append = |packed: &[u8], enough: usize| {
        unsent.extend_from_slice(packed);
        if unsent.len() < enough {
            Ok(())
        } else {
            emit(Message::Data { round: 0, bytes: std::mem::take(&mut unsent).into() })
        }
    };
    run_here(program, execution, None, &mut |batch| {
        pack(&batch, &Known::default(), &mut |packed| append(&packed, MESSAGE_BYTES))
    })?;
    append(&[], 1)
}
