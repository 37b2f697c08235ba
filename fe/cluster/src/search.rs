//! Finds the leader, by asking every address that this node knows or hears of, and announces this node to it.

use std::collections::HashSet;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};

use crate::member::Member;
use crate::messages::{Announce, Inquire, Verdict, Whereabouts};
use crate::seeds::{inquire, is_refusal};

/// Frontends that have all moved meet again through the backends that stayed.
const BACKENDS_ASKED: usize = 8;
const MAX_ADDRESSES_ASKED: usize = 256;

enum Finding {
    Verdict(Verdict),
    Leads(Vec<String>),
}

impl Member {
    pub(crate) async fn search(&self) -> Result<Verdict> {
        if self.is_leader() {
            return self.announce(self.network.node()).await;
        }
        let (mut asked, mut visits) = (HashSet::from([self.info.address.clone()]), FuturesUnordered::new());
        let (mut leads, mut problems) = (self.first_leads(), Vec::new());
        loop {
            let unasked = |address: &String| asked.len() < MAX_ADDRESSES_ASKED && asked.insert(address.clone());
            visits.extend(leads.drain(..).filter(unasked).map(|address| self.visit(address)));
            match visits.next().await {
                Some(Ok(Finding::Verdict(verdict))) => return Ok(verdict),
                Some(Ok(Finding::Leads(more))) => leads = more,
                Some(Err(problem)) => problems.push(format!("; {problem}")),
                None => break,
            }
        }
        problems.sort();
        Err(Error::new(ErrorKind::Unavailable, format!("this node is not in touch with a leader{}", problems.concat())))
    }

    fn first_leads(&self) -> Vec<String> {
        let mut leads = [self.seeds.clone(), self.leads()].concat();
        if let Some(state) = self.catalog.as_ref().map(|catalog| catalog.current()) {
            let backends = state.backends.values().filter(|info| info.is_alive).take(BACKENDS_ASKED);
            leads.extend(state.frontends.values().chain(backends).map(|info| info.address.clone()));
        }
        leads
    }

    async fn visit(&self, address: String) -> Result<Finding> {
        let frontend = self.catalog.as_ref().map(|_| self.info.address.clone());
        let answer = inquire(&self.network, &address, frontend).await;
        if answer.as_ref().is_err_and(is_refusal) {
            self.claim(&address).await;
        }
        let (node, Whereabouts { address, is_leader, recoveries, leads, .. }) = answer?;
        if node == self.network.node() || !self.note_recoveries(recoveries)? {
            return Ok(Finding::Leads(leads));
        }
        self.network.learn(node, address);
        Ok(if is_leader { Finding::Verdict(self.announce(node).await?) } else { Finding::Leads(leads) })
    }

    /// A founder that was wiped learns so when it is called by its former id.
    async fn claim(&self, address: &str) {
        for (node, _) in self.identity.get().frontends.iter().filter(|(_, known)| known == address) {
            _ = self.network.call(*node, Inquire { frontend: None }).await;
        }
    }

    async fn announce(&self, leader: NodeId) -> Result<Verdict> {
        let was_admitted = self.identity.get().is_admitted;
        Ok(self.network.call(leader, Announce { role: self.role, was_admitted, info: self.info.clone() }).await?)
    }
}
