//! Turns a scan's filters into tests on stored values, and keeps as expressions those that cannot be.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::expressions::{Column, IsNotNullExpr, IsNullExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use staffa_common::{Result, Value};
use staffa_segment::{ColumnMeta, Stream};
use staffa_storage::Part;

use super::domain::Domain;
use super::prune::Candidate;
use super::runtime::{KeySet, RuntimeFilter, RuntimeTest, TopBound};
use crate::expr::{Kernel, Scope};
use crate::pipeline::Layout;
use crate::plan::{Expr, ScanColumn, Slot, slots_of};
use crate::vector::{Batch, Kind, MAX_BATCH_ROWS, Values, Vector};

/// A filter on one column, the same for every part.
enum Rule {
    /// The stored value is in one of these ranges. With several, an expression has the last word.
    Ranges(Arc<[(i64, i64)]>),
    NotNull,
    Null,
    /// Evaluated on each part's dictionary. It does not let NULL through.
    Text(Kernel),
    Keys(Arc<KeySet>, Arc<PassRate>),
    Bound(Arc<TopBound>),
}

/// A filter that is evaluated on decoded columns.
pub struct Residual {
    pub kernel: Kernel,
    /// The columns that make up its batch.
    pub columns: Vec<usize>,
}

pub struct Sieve {
    rules: Vec<(usize, Rule)>,
    pub residuals: Vec<Residual>,
}

/// A test on one stream of one part.
#[derive(Clone)]
pub enum Test {
    Ranges(Arc<[(i64, i64)]>),
    Bound(Arc<TopBound>),
    /// With a pass rate, the test is optional, and is dropped while it rejects little.
    Keys(Arc<KeySet>, Option<Arc<PassRate>>),
}

pub struct PartTest {
    position: usize,
    pub stream: Stream,
    pub test: Test,
}

/// `None` if no row of the part can pass.
pub type PartSieve = Option<Vec<PartTest>>;

impl PartTest {
    pub fn column<'a>(&self, columns: &[ScanColumn], part: &'a Part) -> &'a ColumnMeta {
        stored(&columns[self.position], part).expect("tests are made only for columns that the part stores")
    }
}

#[derive(Default)]
pub struct PassRate {
    tested: AtomicUsize,
    passed: AtomicUsize,
}

impl PassRate {
    pub fn record(&self, tested: usize, passed: usize) {
        self.tested.fetch_add(tested, Relaxed);
        self.passed.fetch_add(passed, Relaxed);
    }

    pub fn percent(&self) -> usize {
        self.passed.load(Relaxed) * 100 / self.tested.load(Relaxed).max(1)
    }
}

impl Test {
    /// The least and greatest value that can pass.
    pub fn hull(&self) -> (i64, i64) {
        match self {
            Self::Ranges(ranges) => ranges.first().zip(ranges.last()).map_or((1, 0), |(first, last)| (first.0, last.1)),
            Self::Bound(bound) => bound.range(),
            Self::Keys(keys, _) => (keys.min, keys.max),
        }
    }

    /// Whether a zone of values might hold one that passes.
    pub fn overlaps(&self, (min, max): (i64, i64)) -> bool {
        match self {
            Self::Ranges(ranges) => {
                ranges.get(ranges.partition_point(|range| range.1 < min)).is_some_and(|range| range.0 <= max)
            }
            Self::Bound(bound) => bound.range().0 <= max && min <= bound.range().1,
            Self::Keys(keys, _) => keys.overlaps(min, max),
        }
    }
}

fn stored<'a>(column: &ScanColumn, part: &'a Part) -> Option<&'a ColumnMeta> {
    let ScanColumn::Stored(column) = column else { return None };
    part.segment.column(column.id)
}

impl Sieve {
    pub fn new(
        slots: &SchemaRef,
        layout: &Layout,
        columns: &[ScanColumn],
        candidates: &[Candidate],
        filters: Vec<(Expr, Option<(Slot, Domain)>)>,
        runtime_filters: &[RuntimeFilter],
    ) -> Result<Self> {
        let metas =
            |position: usize| candidates.iter().map(move |candidate| stored(&columns[position], candidate.part()));
        let is_stored = |position: usize| metas(position).all(|meta| meta.is_some());
        let is_number = |position: usize| {
            matches!(layout.0[position].1.kind, Kind::Int { .. } | Kind::Float) && is_stored(position)
        };
        let is_small_text = |position: usize| {
            matches!(layout.0[position].1.kind, Kind::Text(_))
                && metas(position).all(|meta| meta.is_some_and(|meta| meta.summary.distinct as usize <= MAX_BATCH_ROWS))
        };
        let max_rows = candidates.iter().map(|candidate| u64::from(candidate.part().segment.rows())).sum();
        let mut sieve = Self { rules: Vec::new(), residuals: Vec::new() };
        let mut domains: Vec<(usize, Domain)> = Vec::new();
        for (filter, domain) in filters {
            let read = layout.positions(slots_of(&filter));
            if let Some((_, domain)) = domain.filter(|_| is_number(read[0])) {
                let is_one_range = domain.stored_ranges().len() <= 1;
                match domains.iter_mut().find(|(position, _)| *position == read[0]) {
                    Some((_, known)) => *known = known.intersect(&domain),
                    None => domains.push((read[0], domain)),
                }
                if is_one_range {
                    continue;
                }
            }
            let is_null = filter.is::<IsNullExpr>();
            if (is_null || filter.is::<IsNotNullExpr>()) && filter.children()[0].is::<Column>() && is_stored(read[0]) {
                sieve.rules.push((read[0], if is_null { Rule::Null } else { Rule::NotNull }));
                continue;
            }
            let own_layout = layout.select(&read);
            let kernel = Scope { slots, layout: &own_layout, max_rows }.compile(&filter)?;
            if read.len() == 1 && is_small_text(read[0]) && !kernel.can_fail() && !is_volatile(&filter) {
                let null = Batch { rows: 1, columns: vec![own_layout.0[0].1.repeat(&Value::Null, 1)] };
                if kernel.evaluate(&null)?.true_rows().is_empty() {
                    sieve.rules.push((read[0], Rule::Text(kernel)));
                    continue;
                }
            }
            sieve.residuals.push(Residual { kernel, columns: read });
        }
        // Text costs most, and a filter that can fail should see only the rows that the others keep.
        let reads_text =
            |residual: &Residual| residual.columns.iter().any(|&at| matches!(layout.0[at].1.kind, Kind::Text(_)));
        sieve.residuals.sort_by_key(|residual| (residual.kernel.can_fail(), reads_text(residual)));
        sieve.rules.extend(
            domains.into_iter().map(|(position, domain)| (position, Rule::Ranges(domain.stored_ranges().into()))),
        );
        for filter in runtime_filters {
            let Some(position) = layout.find(filter.slot).filter(|&position| is_number(position)) else { continue };
            sieve.rules.push(match &filter.test {
                RuntimeTest::Keys(keys) => (position, Rule::Keys(keys.clone(), Arc::default())),
                RuntimeTest::Bound(bound) => (position, Rule::Bound(bound.clone())),
            });
        }
        Ok(sieve)
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.residuals.is_empty()
    }

    pub fn runtime_filters(&self) -> usize {
        self.rules.iter().filter(|(_, rule)| matches!(rule, Rule::Keys(..) | Rule::Bound(_))).count()
    }

    pub fn for_part(&self, columns: &[ScanColumn], part: &Part) -> Result<PartSieve> {
        let mut tests = Vec::new();
        for (position, rule) in &self.rules {
            let meta =
                stored(&columns[*position], part).expect("rules are made only for columns that every part stores");
            let has_nulls = meta.summary.nulls > 0;
            let test = match rule {
                Rule::Ranges(ranges) => Some(Test::Ranges(ranges.clone())),
                Rule::NotNull => None,
                Rule::Null if !has_nulls => return Ok(None),
                Rule::Null => {
                    tests.push((*position, Stream::Validity, Test::Ranges([(0, 0)].into())));
                    continue;
                }
                Rule::Keys(keys, rate) => Some(Test::Keys(keys.clone(), Some(rate.clone()))),
                Rule::Bound(bound) => {
                    // A NULL's slot holds a neighbour's value, which says nothing of where the NULL sorts.
                    tests.extend((!has_nulls).then(|| (*position, Stream::Values, Test::Bound(bound.clone()))));
                    continue;
                }
                Rule::Text(kernel) => match code_test(kernel, part, meta)? {
                    None => return Ok(None),
                    test => test,
                },
            };
            tests.extend(test.map(|test| (*position, Stream::Values, test)));
            tests.extend(has_nulls.then(|| (*position, Stream::Validity, Test::Ranges([(1, 1)].into()))));
        }
        Ok(Some(tests.into_iter().map(|(position, stream, test)| PartTest { position, stream, test }).collect()))
    }
}

/// The test that passes the codes of the entries that pass `kernel`; `None` if none does.
fn code_test(kernel: &Kernel, part: &Part, meta: &ColumnMeta) -> Result<Option<Test>> {
    let dictionary = part.segment.dictionary(meta)?;
    let rows = dictionary.entries();
    let entries = Vector { values: Values::Text((0..rows as u32).collect(), dictionary), nulls: None };
    let codes: Vec<i64> =
        kernel.evaluate(&Batch { rows, columns: vec![entries] })?.true_rows().into_iter().map(i64::from).collect();
    Ok(codes.first().zip(codes.last()).map(|(&first, &last)| {
        let is_run = (last - first) as usize + 1 == codes.len();
        if is_run {
            Test::Ranges([(first, last)].into())
        } else {
            Test::Keys(Arc::new(KeySet::new(&codes, first, last)), None)
        }
    }))
}
