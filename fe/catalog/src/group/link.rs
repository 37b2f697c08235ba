//! Calls between frontends, and the reasons for which a member stops.
//!
//! Every call carries its sender's count of recoveries. A frontend that was left out of one has a lower count: nothing
//! that it says is heard, and it stops for good on its first contact.

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use staffa_common::ids::NodeId;
use staffa_common::{Error, Result};
use staffa_rpc::{Call, CallError, Network};
use tokio::sync::watch;

use super::{Member, unavailable};
use crate::raft::{Log, Machine};

pub(crate) struct Link {
    pub network: Arc<Network>,
    pub machine: Machine,
    pub(super) log: Log,
    /// Why this member takes no more calls.
    stop: watch::Sender<Option<Error>>,
}

#[derive(Serialize, Deserialize)]
struct Stamped<C> {
    /// `None` from a frontend that has no catalog yet.
    recoveries: Option<u64>,
    call: C,
}

impl<C: Call> Call for Stamped<C> {
    const NAME: &'static str = C::NAME;
    /// The error is the receiver's higher count.
    type Reply = Result<C::Reply, u64>;
    const IS_BULK: bool = C::IS_BULK;
}

impl Link {
    pub(super) fn new(network: Arc<Network>, log: Log, machine: Machine) -> Self {
        Self { network, machine, log, stop: watch::Sender::new(None) }
    }

    pub(super) async fn call<C: Call>(&self, node: NodeId, call: C) -> Result<C::Reply, CallError> {
        self.network.call(node, Stamped { recoveries: self.recoveries(), call }).await?.map_err(|recoveries| {
            self.hear_of_recoveries(recoveries);
            CallError::Failed(self.left_out())
        })
    }

    pub fn hear_of_recoveries(&self, recoveries: u64) {
        if self.recoveries().is_some_and(|own| own < recoveries) {
            self.dismiss(self.left_out());
        }
    }

    pub fn check_running(&self) -> Result<()> {
        self.stop.borrow().clone().map_or(Ok(()), Err)
    }

    pub async fn stopped(&self) -> Error {
        _ = self.stop.subscribe().wait_for(Option::is_some).await;
        self.check_running().expect_err("the member has stopped")
    }

    pub fn shut_down(&self) {
        self.stop_with(unavailable("the catalog has been shut down"));
    }

    pub(super) fn fail(&self, cause: impl Display) -> Error {
        self.stop_with(unavailable(format_args!("the catalog has stopped and needs a restart: {cause}")))
    }

    /// Stops this member, and every later process on its folder.
    pub(super) fn dismiss(&self, why: Error) {
        self.log.note_dismissal();
        self.stop_with(why);
    }

    pub(super) async fn close_files(&self) {
        let (log, machine) = (self.log.clone(), self.machine.clone());
        // Every acknowledged entry is durable already, so a failure to close loses nothing.
        _ = tokio::task::spawn_blocking(move || {
            log.close();
            machine.close();
        })
        .await;
    }

    /// Gives the first reason.
    fn stop_with(&self, mut why: Error) -> Error {
        self.stop.send_modify(|first| why = first.get_or_insert(why.clone()).clone());
        why
    }

    fn recoveries(&self) -> Option<u64> {
        let state = self.machine.versions().current();
        (state.version > 0).then_some(state.recoveries)
    }

    fn left_out(&self) -> Error {
        crate::processes::removed(self.network.node()).at("the cluster was recovered without this frontend")
    }
}

impl Member {
    /// The handler runs only while this member does, and only for frontends of the same cluster history.
    pub(super) fn answer<C: Call, Answer: Future<Output = Result<C::Reply>> + Send + 'static>(
        self: &Arc<Self>,
        handler: impl Fn(Arc<Self>, NodeId, C) -> Answer + Send + Sync + 'static,
    ) {
        let (member, handler) = (Arc::downgrade(self), Arc::new(handler));
        self.link.network.handle(move |caller, Stamped { recoveries, call }: Stamped<C>| {
            let (member, handler) = (member.upgrade(), handler.clone());
            async move {
                let member = member.ok_or_else(|| unavailable("the catalog has been shut down"))?;
                match recoveries.zip(member.link.recoveries()) {
                    Some((theirs, own)) if theirs < own => return Ok(Err(own)),
                    Some((theirs, _)) => member.link.hear_of_recoveries(theirs),
                    None => {}
                }
                member.link.check_running()?;
                handler(member, caller, call).await.map(Ok)
            }
        });
    }
}
