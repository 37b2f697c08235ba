//! Carries a frontend's small queries to backends. Those that arrive while a call is out share the next.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::Network;
use tokio::sync::oneshot;

use crate::calls::{Request, Requests};
use crate::rows::Rows;

/// A backend runs one call's queries on one thread, so many waiting queries go in several calls at once.
const REQUESTS_PER_CALL: usize = 32;
/// With only one call out, each side would idle while the other works.
const USUAL_CALLS: usize = 3;

#[derive(Default)]
pub struct Courier(Mutex<HashMap<NodeId, Line>>);

#[derive(Default)]
struct Line {
    /// Each connection has one at most.
    waiting: Vec<(Request, oneshot::Sender<Result<Rows>>)>,
    carriers: usize,
}

impl Courier {
    pub async fn send(self: &Arc<Self>, network: &Arc<Network>, node: NodeId, request: Request) -> Result<Rows> {
        let (reply, answer) = oneshot::channel();
        let needs_carrier = {
            let mut lines = self.0.lock();
            let line = lines.entry(node).or_default();
            line.waiting.push((request, reply));
            let waiting = line.waiting.len();
            let is_worth_another = line.carriers < USUAL_CALLS && waiting >= USUAL_CALLS;
            let needs_carrier = line.carriers == 0 || is_worth_another || waiting.is_multiple_of(REQUESTS_PER_CALL);
            line.carriers += usize::from(needs_carrier);
            needs_carrier
        };
        if needs_carrier {
            network.spawn(self.clone().carry(network.clone(), node));
        }
        answer.await.map_err(|_| Error::new(ErrorKind::Unavailable, "this node has stopped"))?
    }

    async fn carry(self: Arc<Self>, network: Arc<Network>, node: NodeId) {
        loop {
            // Lets the connections that are ready add their queries.
            tokio::task::yield_now().await;
            let (requests, replies): (Vec<_>, Vec<_>) = {
                let mut lines = self.0.lock();
                let line = lines.entry(node).or_default();
                if line.waiting.is_empty() {
                    return line.carriers -= 1;
                }
                line.waiting.drain(..line.waiting.len().min(REQUESTS_PER_CALL)).unzip()
            };
            match network.call(node, Requests(requests)).await.map_err(Error::from) {
                Ok(answers) => replies.into_iter().zip(answers).for_each(|(reply, answer)| _ = reply.send(answer)),
                Err(error) => replies.into_iter().for_each(|reply| _ = reply.send(Err(error.clone()))),
            }
        }
    }
}
