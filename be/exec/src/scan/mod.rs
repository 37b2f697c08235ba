//! The table scan.
//!
//! It skips partitions, buckets, segments, pages and blocks by their bounds, tests the packed values of the blocks that
//! remain, and decodes other columns only for the rows that pass. Segments are sorted by the sort key, so the blocks'
//! bounds on its columns are a sparse index.

mod columns;
mod cursor;
mod domain;
mod estimate;
mod plain;
mod prune;
mod runtime;
mod sieve;
mod summary;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::split_conjunction;
use serde::{Deserialize, Serialize};
use staffa_common::Result;
use staffa_common::schema::Column;
use staffa_segment::PAGE_ROWS;
use staffa_storage::Part;

pub use self::columns::unpack_row_address;
use self::cursor::Cursor;
use self::domain::Domain;
pub use self::domain::upper_bound;
pub use self::estimate::{Answer, Question};
pub use self::plain::{plain_pipeline, read_plainly};
use self::prune::Candidate;
pub use self::prune::{Pruning, Reach};
pub use self::runtime::{KeySet, RuntimeFilter, RuntimeTest, TopBound};
use self::sieve::{PartSieve, PartTest, Sieve};
pub use self::summary::summarise;
use crate::execution::Held;
use crate::pipeline::{Emit, Layout, Pipeline, Source};
use crate::plan::{Expr, Scan, ScanColumn, Slot, slots_of};

/// What a scan skipped and read.
#[derive(Default, Serialize, Deserialize)]
pub struct ScanReport {
    pub pruning: Pruning,
    pub blocks_read: AtomicUsize,
    pub runtime_filters: usize,
}

impl ScanReport {
    /// Adds what another node did with its share of the tablets.
    pub fn add(&mut self, other: &Self) {
        self.pruning.partitions = other.pruning.partitions;
        self.pruning.tablets = (self.pruning.tablets.0 + other.pruning.tablets.0, other.pruning.tablets.1);
        self.pruning.blocks += other.pruning.blocks;
        *self.blocks_read.get_mut() += other.blocks_read.load(Relaxed);
        self.runtime_filters = self.runtime_filters.max(other.runtime_filters);
    }
}

pub struct Scanner {
    candidates: Vec<(Candidate, OnceLock<Result<PartSieve>>)>,
    /// A candidate's index, and a page of it.
    morsels: Vec<(usize, usize)>,
    /// Every column that is tested or given out.
    columns: Vec<ScanColumn>,
    dictionaries: Vec<columns::HeldDictionaries>,
    layout: Layout,
    output: Vec<usize>,
    sieve: Sieve,
    pub report: Arc<ScanReport>,
}

impl Candidate {
    fn part(&self) -> &Part {
        &self.view.parts[self.index]
    }

    fn pages(&self) -> impl Iterator<Item = usize> {
        let pages = 0..(self.part().segment.rows() as usize).div_ceil(PAGE_ROWS);
        pages.filter(|&page| self.share.has(self.view.parts.len(), self.index, page))
    }
}

/// A condition, and the values of one column that it allows, if that is all it does.
type Conjunct = (Expr, Option<(Slot, Domain)>);

fn with_domains(filters: &[Expr], slots: &SchemaRef) -> Vec<Conjunct> {
    filters.iter().flat_map(split_conjunction).map(|filter| (filter.clone(), Domain::of(filter, slots))).collect()
}

fn column_domains<'a>(scan: &'a Scan, filters: &[Conjunct]) -> Vec<(&'a Column, Domain)> {
    let domain = |(slot, column): &'a (Slot, ScanColumn)| {
        let ScanColumn::Stored(column) = column else { return None };
        let own = filters.iter().filter_map(|(_, domain)| domain.as_ref()).filter(|(own, _)| own == slot);
        Some((column, own.map(|(_, domain)| domain.clone()).reduce(|a, b| a.intersect(&b))?))
    };
    scan.columns.iter().filter_map(domain).collect()
}

impl Scanner {
    /// `filters` are the scan's own, with this run's constants in place.
    pub fn open(
        held: &Held,
        slots: &SchemaRef,
        scan: &Scan,
        filters: &[Expr],
        needed: &BTreeSet<Slot>,
        runtime_filters: &[RuntimeFilter],
    ) -> Result<Self> {
        let filters = with_domains(filters, slots);
        let (candidates, pruning) =
            prune::prune(&held.storage, &held.tables[&scan.table], scan, &column_domains(scan, &filters))?;

        let mut read = needed.clone();
        read.extend(
            filters
                .iter()
                .flat_map(|(filter, _)| slots_of(filter))
                .chain(runtime_filters.iter().map(|filter| filter.slot)),
        );
        let (mut columns, mut layout) = (Vec::new(), Layout::default());
        for (slot, column) in scan.columns.iter().filter(|(slot, _)| read.contains(slot)) {
            layout.0.push((*slot, columns::shape(column, &candidates)?));
            columns.push(column.clone());
        }
        let output = (0..columns.len()).filter(|&position| needed.contains(&layout.0[position].0)).collect();
        let sieve = Sieve::new(slots, &layout, &columns, &candidates, filters, runtime_filters)?;
        let morsels =
            candidates.iter().enumerate().flat_map(|(index, own)| own.pages().map(move |page| (index, page))).collect();
        let report = ScanReport { pruning, blocks_read: 0.into(), runtime_filters: sieve.runtime_filters() };
        let candidates = candidates.into_iter().map(|candidate| (candidate, OnceLock::new())).collect();
        let dictionaries = columns.iter().map(|_| Default::default()).collect();
        Ok(Self { candidates, morsels, columns, dictionaries, layout, output, sieve, report: Arc::new(report) })
    }

    /// Gives no columns, and leaves out the filters that wait for a subquery's value.
    fn open_for_planning(held: &Held, slots: &SchemaRef, scan: &Scan) -> Result<Self> {
        let is_own = |slot: &Slot| scan.columns.iter().any(|(own, _)| own == slot);
        let filters: Vec<Expr> =
            scan.filters.iter().filter(|filter| slots_of(filter).iter().all(is_own)).cloned().collect();
        Self::open(held, slots, scan, &filters, &BTreeSet::new(), &[])
    }

    fn rows(&self) -> u64 {
        let rows = |&(index, page): &(usize, usize)| {
            self.candidates[index].0.part().segment.rows() as usize - page * PAGE_ROWS
        };
        self.morsels.iter().map(|morsel| rows(morsel).min(PAGE_ROWS) as u64).sum()
    }

    pub fn into_pipeline(self) -> Pipeline {
        let rows = self.rows();
        let (layout, is_filtered) = (self.layout.select(&self.output), !self.sieve.is_empty());
        Pipeline { is_filtered, ..Pipeline::new(self, layout, rows) }
    }

    /// Counts the blocks that zone maps leave, without reading their rows.
    fn survey(&self) -> Result<()> {
        (0..self.morsels.len()).try_for_each(|morsel| self.open_morsel(morsel).map(drop))
    }

    /// A page's part and its tests, unless the page's bounds rule it out.
    fn page_tests(&self, morsel: usize) -> Result<Option<(&Candidate, &[PartTest])>> {
        let (index, page) = self.morsels[morsel];
        let (candidate, sieve) = &self.candidates[index];
        let tests = sieve
            .get_or_init(|| self.sieve.for_part(&self.columns, candidate.part()))
            .as_ref()
            .map_err(Clone::clone)?;
        let may_pass = |own: &PartTest| {
            let zone = &own.column(&self.columns, candidate.part()).pages(own.stream)[page];
            own.test.overlaps((zone.min, zone.max))
        };
        Ok(tests.as_deref().filter(|tests| tests.iter().all(may_pass)).map(|tests| (candidate, tests)))
    }

    fn open_morsel(&self, morsel: usize) -> Result<Option<Cursor<'_>>> {
        let Some((candidate, tests)) = self.page_tests(morsel)? else { return Ok(None) };
        let cursor = Cursor::open(self, candidate, self.morsels[morsel].1, tests)?;
        self.report.blocks_read.fetch_add(cursor.blocks(), Relaxed);
        Ok(Some(cursor))
    }
}

impl Source for Scanner {
    fn morsels(&self) -> usize {
        self.morsels.len()
    }

    fn read(&self, morsel: usize, emit: Emit) -> Result<()> {
        self.open_morsel(morsel)?.map_or(Ok(()), |cursor| cursor.read(emit))
    }
}
