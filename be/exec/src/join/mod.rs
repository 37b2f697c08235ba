//! The join. The build side is held in memory, and probe batches stream past it.

mod index;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use staffa_common::{Result, Value};

use self::index::JoinIndex;
use crate::execution::Execution;
use crate::expr::{Kernel, Scope};
use crate::pipeline::{Emit, Feed, Layout, Operator, Pipeline, Source};
use crate::plan::{Expr, Join, JoinKind, Keep, NullKeys, Slot, slots_of};
use crate::relation::Relation;
use crate::simd::set_rows;
use crate::vector::{Batch, MAX_BATCH_ROWS, Shape, Vector, gather};

/// Where a column of the output comes from.
#[derive(Clone, Copy)]
enum Origin {
    Probe(usize),
    Build(usize),
}

struct Joiner {
    kind: JoinKind,
    nulls: NullKeys,
    build: Relation,
    index: JoinIndex,
    probe_keys: Vec<usize>,
    residual: Option<(Kernel, Vec<Origin>)>,
    output: Vec<(Origin, Shape)>,
    /// Whether each build row has matched, if any of them come out alone.
    build_matched: Vec<AtomicU8>,
    build_has_null_key: bool,
    execution: Arc<Execution>,
}

/// `residual` is the join's own, with this run's constants in place.
pub fn join(
    execution: &Arc<Execution>,
    slots: &SchemaRef,
    plan: &Join,
    residual: Option<Expr>,
    build: Relation,
    mut probe: Pipeline,
    needed: &BTreeSet<Slot>,
) -> Result<Pipeline> {
    let kind = plan.kind;
    let build_keys: Vec<Slot> = plan.keys.iter().map(|&(_, slot)| slot).collect();
    let index = JoinIndex::new(&build, &build_keys, plan.nulls == NullKeys::MatchEachOther, &execution.memory)?;
    let locate = |slot: Slot| match probe.layout.find(slot) {
        Some(position) => (Origin::Probe(position), probe.layout.0[position].1.clone()),
        None => (Origin::Build(build.layout.position(slot)), build.layout.shape(slot).clone()),
    };
    let max_pairs = probe.max_rows.saturating_mul(index.max_matches);
    let compile_residual = |residual: Expr| {
        let (origins, layout) =
            slots_of(&residual).into_iter().map(|slot| (locate(slot).0, (slot, locate(slot).1))).unzip();
        Scope { slots, layout: &Layout(layout), max_rows: max_pairs }.compile(&residual).map(|kernel| (kernel, origins))
    };
    let residual = residual.map(compile_residual).transpose()?;
    let mut output: Vec<(Origin, Shape)> = needed.iter().map(|&slot| locate(slot)).collect();
    for (origin, shape) in output.iter_mut().filter(|_| kind.pairs) {
        let other_side = if matches!(origin, Origin::Probe(_)) { kind.build } else { kind.probe };
        shape.nullable |= other_side != Keep::None;
    }

    let tracked_rows = if kind.build == Keep::None { 0 } else { build.rows.rows };
    probe.max_rows = if kind.pairs { max_pairs } else { probe.max_rows }.saturating_add(tracked_rows as u64);
    probe.is_filtered = true;
    probe.expands |= kind.pairs && index.max_matches > 1;
    let joiner = Arc::new(Joiner {
        kind,
        nulls: plan.nulls,
        probe_keys: probe.layout.positions(plan.keys.iter().map(|&(slot, _)| slot)),
        build_matched: (0..tracked_rows).map(|_| AtomicU8::new(0)).collect(),
        build_has_null_key: build_keys.iter().any(|&slot| build.layout.shape(slot).nullable),
        execution: execution.clone(),
        build,
        index,
        residual,
        output,
    });
    probe.layout = Layout(needed.iter().zip(&joiner.output).map(|(&slot, (_, shape))| (slot, shape.clone())).collect());
    probe.push(Probe(joiner.clone()));
    if kind.build != Keep::None {
        probe.feeds.push(Feed::new(BuildRows(joiner)));
    }
    Ok(probe)
}

impl Joiner {
    fn pair_columns(
        &self,
        origins: impl Iterator<Item = Origin>,
        probe: &Batch,
        probe_rows: &[u32],
        build_rows: &[u32],
    ) -> Batch {
        // With one match for each key, as many pairs as rows means every row once, in order.
        let is_whole = probe_rows.len() == probe.rows && self.index.max_matches == 1;
        let column = |origin| match origin {
            Origin::Probe(position) if is_whole => probe.columns[position].clone(),
            Origin::Probe(position) => probe.columns[position].take(probe_rows),
            Origin::Build(position) => self.build.rows.columns[position].take(build_rows),
        };
        Batch { rows: probe_rows.len(), columns: origins.map(column).collect() }
    }

    /// Gives out the rows of one side that `keep` asks for, with NULLs for the other side.
    fn emit_alone(&self, side: &Batch, is_probe: bool, keep: Keep, matched: &[u8], emit: Emit) -> Result<()> {
        let rows = match keep {
            Keep::None => return Ok(()),
            Keep::Matched => set_rows(matched),
            Keep::Unmatched => set_rows(&matched.iter().map(|matched| matched ^ 1).collect::<Vec<_>>()),
        };
        let column = |(origin, shape): &(Origin, Shape)| match (*origin, is_probe) {
            (Origin::Probe(position), true) | (Origin::Build(position), false) => {
                if rows.len() == side.rows {
                    side.columns[position].clone()
                } else {
                    side.columns[position].take(&rows)
                }
            }
            _ => shape.repeat(&Value::Null, rows.len()),
        };
        if rows.is_empty() {
            Ok(())
        } else {
            emit(Batch { rows: rows.len(), columns: self.output.iter().map(column).collect() })
        }
    }
}

struct Probe(Arc<Joiner>);

impl Operator for Probe {
    fn apply(&self, batch: Batch, emit: Emit) -> Result<()> {
        let joiner = &*self.0;
        let kind = joiner.kind;
        let keys: Vec<&Vector> = joiner.probe_keys.iter().map(|&position| &batch.columns[position]).collect();
        let (found, numbers) = joiner.index.find(&keys, batch.rows)?;
        let mut matched = vec![0; if kind.probe == Keep::None { 0 } else { batch.rows }];
        if !kind.pairs && kind.build == Keep::None && joiner.residual.is_none() {
            found.iter().for_each(|&row| matched[row as usize] = 1);
        } else {
            joiner.index.for_each_pairing(&found, &numbers, MAX_BATCH_ROWS / 2, |probe_rows, build_rows| {
                if joiner.index.max_matches > 1 {
                    joiner.execution.check_cancelled()?;
                }
                let mut passing = None;
                if let Some((kernel, origins)) = &joiner.residual {
                    let kept = kernel
                        .evaluate(&joiner.pair_columns(origins.iter().copied(), &batch, probe_rows, build_rows))?
                        .true_rows();
                    passing = Some((gather(probe_rows, &kept), gather(build_rows, &kept)));
                }
                let (probe_rows, build_rows) =
                    passing.as_ref().map_or((probe_rows, build_rows), |(probe, build)| (probe, build));
                if kind.probe != Keep::None {
                    probe_rows.iter().for_each(|&row| matched[row as usize] = 1);
                }
                if kind.build != Keep::None {
                    // Writing only what changes keeps threads from taking each other's cache lines.
                    let flags = build_rows.iter().map(|&row| &joiner.build_matched[row as usize]);
                    flags.filter(|flag| flag.load(Relaxed) == 0).for_each(|flag| flag.store(1, Relaxed));
                }
                if kind.pairs && !probe_rows.is_empty() {
                    emit(joiner.pair_columns(
                        joiner.output.iter().map(|(origin, _)| *origin),
                        &batch,
                        probe_rows,
                        build_rows,
                    ))?;
                }
                Ok(())
            })?;
        }
        if joiner.nulls == NullKeys::MatchAnything && joiner.build.rows.rows > 0 {
            keys[0].null_rows().for_each(|row| matched[row] = 1);
            if joiner.build_has_null_key {
                matched.fill(1);
            }
        }
        joiner.emit_alone(&batch, true, kind.probe, &matched, emit)
    }
}

/// The build rows that come out alone, once every probe row has gone past.
struct BuildRows(Arc<Joiner>);

impl Source for BuildRows {
    fn morsels(&self) -> usize {
        self.0.build.morsels()
    }

    fn read(&self, morsel: usize, emit: Emit) -> Result<()> {
        let joiner = &*self.0;
        let mut start = joiner.build.morsel_rows(morsel).0;
        joiner.build.read(morsel, &mut |batch| {
            let matched: Vec<u8> =
                joiner.build_matched[start..][..batch.rows].iter().map(|flag| flag.load(Relaxed)).collect();
            start += batch.rows;
            joiner.emit_alone(&batch, false, joiner.kind.build, &matched, emit)
        })
    }
}
