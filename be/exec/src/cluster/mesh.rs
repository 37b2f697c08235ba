//! One backend's streams to and from the others that run its query.
//!
//! What arrives is sorted by round and held until the program gets there. Once much is held the readers wait,
//! but never while the program itself waits for another node. So no two nodes can wait for each other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use serde::de::DeserializeOwned;
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};
use tokio::sync::mpsc::Sender;

use super::fragment::{Failure, Message};
use super::{decode, encode};
use crate::memory::{Charge, MemoryBudget};

/// Past this many bytes held, or an eighth of the budget, readers wait, and look again after each pause.
const HELD_BYTES: usize = 64 << 20;
const PAUSE: Duration = Duration::from_millis(10);

pub struct Mesh {
    pub(super) place: usize,
    nodes: Vec<NodeId>,
    /// To each node. This one's own is not used.
    outboxes: Vec<Sender<Message>>,
    next_round: AtomicUsize,
    held_limit: usize,
    /// How many of the program's threads wait for another node.
    blocked: AtomicUsize,
    inbox: Mutex<Inbox>,
    arrival: Condvar,
}

struct Inbox {
    rounds: HashMap<usize, Round>,
    bytes: usize,
    charge: Charge,
    failure: Option<Failure>,
    /// How many nodes have sent all that they will.
    done: usize,
}

#[derive(Default)]
struct Round {
    data: VecDeque<Bytes>,
    ends: usize,
}

impl Mesh {
    pub(super) fn new(
        place: usize,
        nodes: Vec<NodeId>,
        outboxes: Vec<Sender<Message>>,
        memory: &Arc<MemoryBudget>,
    ) -> Self {
        let inbox = Inbox { rounds: HashMap::default(), bytes: 0, charge: Charge::new(memory), failure: None, done: 0 };
        let held_limit = HELD_BYTES.min(memory.limit() / 8);
        Self {
            place,
            nodes,
            outboxes,
            next_round: 0.into(),
            held_limit,
            blocked: 0.into(),
            inbox: inbox.into(),
            arrival: Condvar::new(),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let own = self.place;
        (0..self.size()).filter(move |&place| place != own)
    }

    /// Every node must begin the same rounds in the same order.
    pub(super) fn begin_round(&self) -> usize {
        self.next_round.fetch_add(1, Relaxed)
    }

    /// Blocks while the node is slow to read.
    pub(super) fn send(&self, to: usize, message: Message) -> Result<()> {
        let Err(refused) = self.outboxes[to].try_send(message) else { return Ok(()) };
        self.block(|| self.outboxes[to].blocking_send(refused.into_inner())).map_err(|_| {
            // If the node failed, its own stream says why.
            let mut inbox = self.inbox.lock();
            self.arrival.wait_while_for(&mut inbox, |inbox| inbox.failure.is_none(), Duration::from_secs(1));
            inbox.failure.get_or_insert_with(|| lost(self.nodes[to])).error.clone()
        })
    }

    /// What has arrived for a round. With `waits`, `None` means that every other node has ended it.
    pub(super) fn receive(&self, round: usize, waits: bool) -> Result<Option<Bytes>> {
        let mut guard = self.inbox.lock();
        loop {
            let inbox = &mut *guard;
            inbox.failure.as_ref().map_or(Ok(()), |failure| Err(failure.error.clone()))?;
            let arrived = inbox.rounds.entry(round).or_default();
            if let Some(bytes) = arrived.data.pop_front() {
                inbox.bytes -= bytes.len();
                return inbox.charge.set(inbox.bytes).map(|()| Some(bytes));
            }
            if !waits || arrived.ends + 1 == self.size() {
                return Ok(None);
            }
            if inbox.done + 1 == self.size() {
                return Err(Error::internal("the backends of a query disagree on its exchanges"));
            }
            self.block(|| self.arrival.wait(&mut guard));
        }
    }

    fn block<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.blocked.fetch_add(1, Relaxed);
        let outcome = crate::turns::without(wait);
        self.blocked.fetch_sub(1, Relaxed);
        outcome
    }

    /// A round in which this node tells `own` to each of `listeners`. If it is one itself, gives what the others told.
    pub(super) fn tell<T: DeserializeOwned>(
        &self,
        own: &impl Serialize,
        listeners: impl Fn(usize) -> bool,
    ) -> Result<Vec<T>> {
        let (round, bytes) = (self.begin_round(), encode(own)?);
        for place in self.others().filter(|&place| listeners(place)) {
            self.send(place, Message::Data { round, bytes: bytes.clone() })?;
        }
        let told = self.others().filter(|_| listeners(self.place));
        told.map(|_| decode(&self.receive(round, true)?.unwrap_or_default())).collect()
    }

    /// Only the first counts. Gives that one.
    pub(super) fn fail(&self, failure: Failure) -> Failure {
        let first = self.inbox.lock().failure.get_or_insert(failure).clone();
        self.arrival.notify_all();
        first
    }

    /// Tells the others how this node's part ended. A node that no longer listens has no need to know.
    pub(super) fn close(&self, failure: Option<&Failure>) {
        for place in self.others() {
            _ = self.outboxes[place].blocking_send(failure.cloned().map_or(Message::Done(Vec::new()), Message::Failed));
        }
    }

    /// Takes in another node's stream, to its end.
    pub(super) async fn listen(&self, from: NodeId, mut messages: BoxStream<'static, Result<Message>>) {
        let failure = loop {
            let held = match messages.next().await {
                Some(Ok(Message::Data { round, bytes })) => self.take_in(round, Some(bytes)),
                Some(Ok(Message::End { round })) => self.take_in(round, None),
                Some(Ok(Message::Done(_))) => {
                    self.inbox.lock().done += 1;
                    self.arrival.notify_all();
                    return;
                }
                Some(Ok(Message::Failed(failure))) => break failure,
                Some(Err(error)) => break Failure::on(from, error),
                None => break lost(from),
            };
            if let Err(error) = held {
                break error.into();
            }
            while self.inbox.lock().bytes > self.held_limit && self.blocked.load(Relaxed) == 0 {
                tokio::time::sleep(PAUSE).await;
            }
        };
        self.fail(failure);
    }

    fn take_in(&self, round: usize, data: Option<Bytes>) -> Result<()> {
        let inbox = &mut *self.inbox.lock();
        inbox.bytes += data.as_ref().map_or(0, Bytes::len);
        let arrived = inbox.rounds.entry(round).or_default();
        arrived.ends += usize::from(data.is_none());
        arrived.data.extend(data);
        self.arrival.notify_all();
        inbox.charge.set(inbox.bytes)
    }
}

pub(super) fn lost(node: NodeId) -> Failure {
    Failure::on(node, Error::new(ErrorKind::Unavailable, format!("backend {node} stopped during the query")))
}
