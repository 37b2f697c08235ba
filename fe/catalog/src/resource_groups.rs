//! Resource groups: which statements belong to each, and what they may use.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staffa_common::allowance::Allowance;
use staffa_common::{Error, ErrorKind, Result};

use crate::commit::conflict;
use crate::state::CatalogState;

/// Every statement is matched against every classifier.
const MAX_CLASSIFIERS: usize = 1024;
const MAX_GROUPS: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceGroup {
    /// Zero until the catalog gives one, as for a classifier.
    pub id: u64,
    pub allowance: Arc<Allowance>,
    /// How many statements may run at once on each frontend.
    pub concurrency: Option<usize>,
    pub queue_size: usize,
    pub queue_timeout: Duration,
    pub classifiers: Vec<Classifier>,
}

/// Takes the statements that meet all of its conditions. An empty list is no condition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Classifier {
    pub id: u64,
    pub user: Option<String>,
    pub query_types: Vec<QueryType>,
    /// An address, and how many of its leading bits count.
    pub source: Option<(IpAddr, u32)>,
    pub databases: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QueryType {
    Select,
    /// Any statement that writes rows.
    Insert,
}

/// What classifiers look at.
pub struct Applicant<'a> {
    pub user: &'a str,
    pub address: IpAddr,
    pub query_type: QueryType,
    pub uses_database: &'a dyn Fn(&str) -> bool,
}

impl Classifier {
    /// Of the classifiers that match, the heaviest wins: a database counts most, then more and narrower conditions.
    pub fn weight(&self) -> f64 {
        let types = (!self.query_types.is_empty()).then(|| 1.0 + 0.1 / self.query_types.len() as f64);
        let source = self.source.map(|(address, bits)| 1.0 + f64::from(bits) / f64::from(2 * width(address)));
        let databases = (!self.databases.is_empty()).then_some(10.0);
        [self.user.as_ref().map(|_| 1.0), types, source, databases].into_iter().flatten().sum()
    }

    fn matches(&self, applicant: &Applicant) -> bool {
        self.user.as_ref().is_none_or(|user| user == applicant.user)
            && (self.query_types.is_empty() || self.query_types.contains(&applicant.query_type))
            && self.source.is_none_or(|(network, bits)| shared_bits(network, applicant.address) >= Some(bits))
            && (self.databases.is_empty() || self.databases.iter().any(|name| (applicant.uses_database)(name)))
    }
}

/// The number of bits in the address.
pub fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { 32 } else { 128 }
}

fn shared_bits(network: IpAddr, address: IpAddr) -> Option<u32> {
    match (network, address.to_canonical()) {
        (IpAddr::V4(network), IpAddr::V4(address)) => Some((network.to_bits() ^ address.to_bits()).leading_zeros()),
        (IpAddr::V6(network), IpAddr::V6(address)) => Some((network.to_bits() ^ address.to_bits()).leading_zeros()),
        _ => None,
    }
}

impl CatalogState {
    pub fn resource_group(&self, name: &str) -> Result<&Arc<ResourceGroup>> {
        self.resource_groups.get(name).ok_or_else(|| Error::invalid(format!("Unknown resource group '{name}'")))
    }

    /// Of equally heavy classifiers, the newest wins.
    pub fn classify(&self, applicant: &Applicant) -> Option<&Arc<ResourceGroup>> {
        let all = self.resource_groups.values().flat_map(|group| group.classifiers.iter().map(move |own| (own, group)));
        let heavier =
            |one: &Classifier, other: &Classifier| one.weight().total_cmp(&other.weight()).then(one.id.cmp(&other.id));
        all.filter(|(own, _)| own.matches(applicant))
            .max_by(|one, other| heavier(one.0, other.0))
            .map(|(_, group)| group)
    }

    pub(crate) fn set_resource_group(
        &mut self,
        name: String,
        old: Option<Arc<ResourceGroup>>,
        new: Option<ResourceGroup>,
    ) -> Result<()> {
        if self.resource_groups.remove(&name) != old {
            return Err(conflict(format!("another statement changed the resource group '{name}'")));
        }
        let Some(mut group) = new else { return Ok(()) };
        for id in std::iter::once(&mut group.id).chain(group.classifiers.iter_mut().map(|own| &mut own.id)) {
            if *id == 0 {
                *id = self.take_ids(1);
            }
        }
        self.resource_groups.insert(name, Arc::new(group));
        let classifiers: usize = self.resource_groups.values().map(|group| group.classifiers.len()).sum();
        if self.resource_groups.len() > MAX_GROUPS || classifiers > MAX_CLASSIFIERS {
            let limit =
                format!("there are at most {MAX_GROUPS} resource groups, and {MAX_CLASSIFIERS} classifiers in all");
            return Err(Error::new(ErrorKind::LimitExceeded, limit));
        }
        Ok(())
    }
}
