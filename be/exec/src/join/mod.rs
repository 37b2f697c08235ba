//! The join. The build side is held in memory, and probe batches stream past it.

mod index;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Operator as Comparison;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use staffa_common::{Result, Value};

use self::index::{JoinIndex, index_on_one_key};
use crate::execution::Execution;
use crate::expr::{Kernel, Scope};
use crate::pipeline::{Emit, Feed, Layout, Operator, Pipeline, Source};
use crate::plan::{Expr, JoinKind, Keep, NullKeys, Slot, slots_of};
use crate::relation::Relation;
use crate::simd::set_rows;
use crate::vector::{Batch, Shape, Vector, gather};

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

/// A [`crate::plan::Join`] without its inputs, and with this run's constants in place.
#[derive(Clone)]
pub struct Terms {
    pub kind: JoinKind,
    pub keys: Vec<(Slot, Slot)>,
    pub nulls: NullKeys,
    pub residual: Option<Expr>,
}

pub fn join(
    execution: &Arc<Execution>,
    slots: &SchemaRef,
    Terms { kind, mut keys, nulls, mut residual }: Terms,
    build: Relation,
    mut probe: Pipeline,
    needed: &BTreeSet<Slot>,
) -> Result<Pipeline> {
    let build_keys: Vec<Slot> = keys.iter().map(|&(_, slot)| slot).collect();
    let on_one_key =
        (nulls == NullKeys::NeverMatch).then(|| index_on_one_key(&build, &build_keys, execution)).transpose()?;
    let index = match on_one_key.flatten() {
        Some((key, index)) => {
            let column = |slot: Slot| Arc::new(Column::new(slots.field(slot).name(), slot));
            let indexed = keys.remove(key);
            let equal =
                |(probe, build)| Arc::new(BinaryExpr::new(column(probe), Comparison::Eq, column(build))) as Expr;
            residual =
                conjunction_opt(std::mem::replace(&mut keys, vec![indexed]).into_iter().map(equal).chain(residual));
            index
        }
        None => JoinIndex::new(&build, &build_keys, nulls == NullKeys::MatchEachOther, execution)?,
    };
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
        nulls,
        probe_keys: probe.layout.positions(keys.iter().map(|&(slot, _)| slot)),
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

    /// Returns whether the row had not matched before.
    fn mark_build_row(&self, row: u32) -> bool {
        // Writing only what changes keeps threads from taking each other's cache lines.
        let flag = &self.build_matched[row as usize];
        let is_new = flag.load(Relaxed) == 0;
        if is_new {
            flag.store(1, Relaxed);
        }
        is_new
    }

    /// Pairs probe rows with their keys' build rows at `ranks`, and notes or gives out the pairs that pass the residual.
    fn meet(
        &self,
        probe: &Batch,
        found: &[u32],
        numbers: &[u32],
        ranks: Range<usize>,
        matched: &mut [u8],
        emit: Emit,
    ) -> Result<()> {
        self.index.for_each_pairing(found, numbers, ranks, |probe_rows, build_rows| {
            if self.index.max_matches > 1 {
                self.execution.go_on()?;
            }
            let mut passing = None;
            if let Some((kernel, origins)) = &self.residual {
                let kept = kernel
                    .evaluate(&self.pair_columns(origins.iter().copied(), probe, probe_rows, build_rows))?
                    .true_rows();
                passing = Some((gather(probe_rows, &kept), gather(build_rows, &kept)));
            }
            let (probe_rows, build_rows) =
                passing.as_ref().map_or((probe_rows, build_rows), |(probe, build)| (probe, build));
            if self.kind.probe != Keep::None {
                probe_rows.iter().for_each(|&row| matched[row as usize] = 1);
            }
            if self.kind.build != Keep::None {
                build_rows.iter().for_each(|&row| _ = self.mark_build_row(row));
            }
            if !self.kind.pairs || probe_rows.is_empty() {
                return Ok(());
            }
            emit(self.pair_columns(self.output.iter().map(|(origin, _)| *origin), probe, probe_rows, build_rows))
        })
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
        let (mut found, mut numbers) = joiner.index.find(&keys, batch.rows)?;
        let mut matched = vec![0; if kind.probe == Keep::None { 0 } else { batch.rows }];
        match (kind.pairs, kind.build, &joiner.residual) {
            (false, Keep::None, None) => found.iter().for_each(|&row| matched[row as usize] = 1),
            // One match is enough, so each round tries more of the candidates of the rows that have none yet.
            (false, Keep::None, Some(_)) => {
                let mut ranks = 0..2;
                while !found.is_empty() && (ranks.start as u64) < joiner.index.max_matches {
                    joiner.meet(&batch, &found, &numbers, ranks.clone(), &mut matched, emit)?;
                    (found, numbers) =
                        found.iter().zip(&numbers).filter(|(row, _)| matched[**row as usize] == 0).unzip();
                    ranks = ranks.end..ranks.end * 4;
                }
            }
            // All of a key's build rows match together, so only the first probe row with that key has work to do.
            (false, _, None) => {
                let is_first = |number: &u32| joiner.mark_build_row(joiner.index.first_row(*number));
                (found, numbers) = found.iter().zip(&numbers).filter(|(_, number)| is_first(number)).unzip();
                joiner.meet(&batch, &found, &numbers, 0..usize::MAX, &mut matched, emit)?;
            }
            _ => joiner.meet(&batch, &found, &numbers, 0..usize::MAX, &mut matched, emit)?,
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
