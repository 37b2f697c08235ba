//! A join whose build side went to disk. The probe side follows it, and their partitions meet pair by pair.

use std::collections::BTreeSet;

use staffa_common::Result;

use super::{Gathered, Spill};
use crate::join::{Terms, join};
use crate::pipeline::Pipeline;
use crate::plan::{NullKeys, Slot};
use crate::relation::Relation;
use crate::vector::Batch;

impl Spill {
    pub fn build_side(&self, terms: &Terms, input: Pipeline) -> Result<Gathered> {
        // Under `NOT IN`, a NULL in one partition would decide for the others.
        if terms.keys.is_empty() || terms.nulls == NullKeys::MatchAnything {
            return Relation::collect(&input, &self.execution).map(Gathered::Held);
        }
        self.gather(input, &Vec::from_iter(terms.keys.iter().map(|&(_, key)| key)))
    }

    pub fn join(
        &self,
        terms: Terms,
        build: Gathered,
        mut probe: Pipeline,
        needed: &BTreeSet<Slot>,
    ) -> Result<Pipeline> {
        let build = match build {
            Gathered::Held(build) => return join(&self.execution, &self.slots, terms, build, probe, needed),
            Gathered::Spooled(build) => build,
        };
        let spool = self.spool(&probe.layout, &Vec::from_iter(terms.keys.iter().map(|&(key, _)| key)))?;
        let (filled, output, partitions) = (spool.clone(), needed.clone(), build.partitions());
        // The probe side is read only when the join's rows are, as on the nodes that had the memory.
        probe.push(move |batch: Batch| filled.push(batch).map(|()| Batch { rows: 0, columns: Vec::new() }));
        let mut joined = self.by_partition(partitions, needed, move |deeper, partition| {
            let build = deeper.build_side(&terms, build.read(partition)?)?;
            deeper.join(terms.clone(), build, spool.read(partition)?, &output)
        })?;
        joined.feeds.splice(..0, probe.feeds);
        Ok(Pipeline { must_finish: probe.must_finish, can_repeat: false, ..joined })
    }
}
