//! Finds a lookup's rows: by bucket, by each segment's bounds, then by binary search on the sort key.

use std::ops::{Bound, Range, RangeBounds};

use staffa_common::formula::Comparison;
use staffa_common::partition::buckets_of;
use staffa_common::{Result, Value};
use staffa_segment::{ColumnReader, Segment};
use staffa_storage::Part;

use crate::plan::{Enough, Lookup, Operand};
use crate::rows::Rows;
use crate::run::Run;

/// A search, or a look at a bucket, takes as long as reading so many rows.
const SEARCH_ROWS: usize = 4;
/// A row of more columns counts for more.
const ROW_COLUMNS: usize = 3;

/// The values that a column's tests let through.
struct Allowed<'a> {
    /// In order, and within the bounds.
    points: Option<Vec<&'a Value>>,
    low: Bound<&'a Value>,
    high: Bound<&'a Value>,
}

impl<'a> Allowed<'a> {
    fn narrow(&mut self, comparison: Comparison, values: impl Iterator<Item = &'a Value>) {
        let mut values: Vec<_> = values.filter(|value| !matches!(value, Value::Null)).collect();
        match (comparison, &values[..]) {
            (Comparison::Less, &[value]) if self.is_under_high(value) => self.high = Bound::Excluded(value),
            (Comparison::AtMost, &[value]) if self.is_under_high(value) => self.high = Bound::Included(value),
            (Comparison::Greater, &[value]) if self.is_over_low(value) => self.low = Bound::Excluded(value),
            (Comparison::AtLeast, &[value]) if self.is_over_low(value) => self.low = Bound::Included(value),
            (Comparison::Equal, _) | (_, []) => {
                values.sort_unstable();
                values.dedup();
                values.retain(|value| self.has(value));
                self.points = Some(values);
            }
            _ => {}
        }
        let bounds = (self.low, self.high);
        self.points.iter_mut().for_each(|points| points.retain(|point| bounds.contains(*point)));
    }

    fn is_over_low(&self, value: &Value) -> bool {
        (self.low, Bound::Unbounded).contains(value)
    }

    fn is_under_high(&self, value: &Value) -> bool {
        (Bound::Unbounded, self.high).contains(value)
    }

    fn has(&self, value: &Value) -> bool {
        match &self.points {
            Some(points) => points.binary_search(&value).is_ok(),
            None => self.is_over_low(value) && self.is_under_high(value),
        }
    }

    /// The points from `least` to `greatest`.
    fn points_within(&self, least: &Value, greatest: &Value) -> Option<&[&'a Value]> {
        let points = self.points.as_deref()?;
        let points = &points[points.partition_point(|&point| point < least)..];
        Some(&points[..points.partition_point(|&point| point <= greatest)])
    }
}

impl Lookup {
    /// For each column, what its tests allow, if it has any. Without `joined`, the tests of a join are left out.
    fn allowed<'a>(&'a self, parameters: &'a [Value], joined: Option<&[&'a [Value]]>) -> Vec<Option<Allowed<'a>>> {
        let mut allowed = Vec::from_iter(self.columns.iter().map(|_| None));
        let values = |operand: &'a Operand| match *operand {
            Operand::Constant(ref value) => std::slice::from_ref(value),
            Operand::Parameter(place) => &parameters[place..=place],
            Operand::Joined(key) => joined.map_or(&[][..], |joined| joined[key]),
        };
        for test in
            self.tests.iter().filter(|test| joined.is_some() || !matches!(test.operands[..], [Operand::Joined(_)]))
        {
            let any = || Allowed { points: None, low: Bound::Excluded(&Value::Null), high: Bound::Unbounded };
            allowed[test.column].get_or_insert_with(any).narrow(test.comparison, test.operands.iter().flat_map(values));
        }
        allowed
    }

    /// The buckets that it may read, whatever a join above it finds.
    pub fn reach(&self, parameters: &[Value]) -> Vec<usize> {
        if self.buckets == 1 { vec![0] } else { self.buckets_for(&self.allowed(parameters, None)) }
    }

    fn buckets_for(&self, allowed: &[Option<Allowed>]) -> Vec<usize> {
        let points = self.bucket_key.iter().map(|&column| allowed[column].as_ref()?.points.as_deref());
        let listed = (self.buckets > 1 && !self.bucket_key.is_empty()).then(|| buckets_of(points, self.buckets));
        listed.flatten().unwrap_or_else(|| (0..self.buckets).collect())
    }
}

/// One lookup's way through its parts.
struct Search<'a> {
    lookup: &'a Lookup,
    allowed: Vec<Option<Allowed<'a>>>,
    /// Kept between parts, to save allocations.
    stretches: [Vec<Range<u32>>; 2],
}

/// The rows of one part that its sort key finds.
struct Found<'a> {
    readers: Vec<ColumnReader<'a>>,
    rows: Vec<u32>,
    /// The columns whose tests they are known to pass.
    searched: &'a [usize],
}

impl Run<'_> {
    pub(crate) fn read(&mut self, place: usize, joined: &[&[Value]]) -> Result<Rows> {
        let lookup = &self.query.lookups[place];
        let mut search =
            Search { lookup, allowed: lookup.allowed(self.parameters, Some(joined)), stretches: Default::default() };
        let mut buckets = lookup.buckets_for(&search.allowed);
        // A frontend names only these to a backend.
        if !joined.is_empty() {
            let reach = lookup.reach(self.parameters);
            buckets.retain(|bucket| reach.binary_search(bucket).is_ok());
        }
        self.spend(buckets.len() * SEARCH_ROWS)?;
        let shards = buckets.into_iter().map(|bucket| (self.shards)(place, bucket)).collect::<Result<Vec<_>>>()?;
        // All are found before any is read, so that a query which is not small has wasted little.
        let (mut finds, mut most_rows) = (Vec::new(), 0);
        let wanted = lookup.enough.filter(|enough| enough.order.is_none()).map_or(usize::MAX, |enough| enough.rows);
        for shard in &shards {
            self.spend(shard.parts.len() / SEARCH_ROWS)?;
            for part in &shard.parts {
                if most_rows < wanted {
                    finds.extend(search.find(part, self)?.inspect(|found| most_rows += found.rows.len()));
                }
            }
        }
        // Reading text takes a part's whole dictionary.
        let has_text = || lookup.columns.iter().any(|column| column.data_type.is_text());
        if let Some(enough) = lookup.enough.filter(|enough| most_rows > enough.rows && has_text()) {
            keep_best(&mut finds, enough, self)?;
        }
        let mut rows = Rows { count: 0, columns: lookup.given.iter().map(|_| Vec::with_capacity(most_rows)).collect() };
        finds.into_iter().try_for_each(|found| search.add(found, &mut rows, self)).map(|()| rows)
    }
}

/// Drops the rows that enough others beat on the first column of the order, and the parts that are left with none.
fn keep_best(finds: &mut Vec<Found>, Enough { rows: wanted, from_end, order }: Enough, run: &mut Run) -> Result<()> {
    let (Some(column), Some(last), mut values) = (order, wanted.checked_sub(1), Vec::new()) else { return Ok(()) };
    for found in finds.iter_mut() {
        found.readers[column].read(&found.rows, &mut values, |bytes| run.spend_on_text(bytes))?;
    }
    let compare = |left: &&Value, right: &&Value| if from_end { right.cmp(left) } else { left.cmp(right) };
    let worst = *Vec::from_iter(&values).select_nth_unstable_by(last, compare).1;
    let mut is_kept = values.iter().map(|value| compare(&value, &worst).is_le());
    finds.retain_mut(|found| {
        found.rows.retain(|_| is_kept.next() == Some(true));
        !found.rows.is_empty()
    });
    Ok(())
}

impl<'a> Search<'a> {
    fn find<'p>(&mut self, part: &'p Part, run: &mut Run) -> Result<Option<Found<'p>>>
    where
        'a: 'p,
    {
        let (lookup, segment) = (self.lookup, &*part.segment);
        if !(0..lookup.columns.len()).all(|column| self.may_hold(segment, column)) {
            return Ok(None);
        }
        let mut readers: Vec<_> = lookup.columns.iter().map(|column| segment.reader(column, run.may_block)).collect();
        let (searched, mut rows) = (self.search(segment, &mut readers, run)?, Vec::new());
        let is_live = |row: &u32| part.deleted.as_ref().is_none_or(|deleted| !deleted.contains(*row));
        for mut stretch in self.stretches[0].drain(..) {
            let Some(enough) = lookup.enough else {
                run.spend(stretch.len() * lookup.columns.len().max(ROW_COLUMNS) / ROW_COLUMNS)?;
                rows.reserve(stretch.len());
                rows.extend(stretch.filter(is_live));
                continue;
            };
            let start = rows.len();
            while rows.len() - start < enough.rows
                && let Some(row) = if enough.from_end { stretch.next_back() } else { stretch.next() }
            {
                run.spend(1)?;
                rows.extend(Some(row).filter(is_live));
            }
            rows[start..].sort_unstable();
        }
        Ok((!rows.is_empty()).then_some(Found { readers, rows, searched }))
    }

    fn add(&self, Found { mut readers, mut rows, searched }: Found, out: &mut Rows, run: &mut Run) -> Result<()> {
        let mut values = Vec::new();
        for (column, allowed) in self.allowed.iter().enumerate().filter(|(column, _)| !searched.contains(column)) {
            let Some(allowed) = allowed else { continue };
            readers[column].read(&rows, &mut values, |bytes| run.spend_on_text(bytes))?;
            let mut values = values.drain(..);
            rows.retain(|_| values.next().is_some_and(|value| allowed.has(&value)));
        }
        out.count += rows.len();
        let mut given = self.lookup.given.iter().zip(&mut out.columns);
        given.try_for_each(|(&column, out)| readers[column].read(&rows, out, |bytes| run.spend_on_text(bytes)))
    }

    /// The least and greatest value that is not NULL, or looser bounds.
    fn bounds<'s>(&self, segment: &'s Segment, column: usize) -> (&'s Value, &'s Value)
    where
        'a: 's,
    {
        let column = &self.lookup.columns[column];
        segment
            .column(column.id)
            .map_or((&column.backfill, &column.backfill), |meta| (&meta.summary.min, &meta.summary.max))
    }

    fn may_hold(&self, segment: &Segment, column: usize) -> bool {
        self.allowed[column].as_ref().is_none_or(|allowed| {
            let (least, greatest) = self.bounds(segment, column);
            let in_range = || allowed.is_over_low(greatest) && allowed.is_under_high(least);
            allowed.points_within(least, greatest).map_or_else(in_range, |points| !points.is_empty())
        })
    }

    /// Leaves the stretches of rows that pass the tests of the first columns of the sort key. Gives those columns.
    fn search(&mut self, segment: &Segment, readers: &mut [ColumnReader], run: &mut Run) -> Result<&'a [usize]> {
        let sort_key = &self.lookup.sort_key;
        self.stretches[0].push(0..segment.rows());
        for (depth, &column) in sort_key.iter().enumerate() {
            let Some(allowed) = &self.allowed[column] else { return Ok(&sort_key[..depth]) };
            let (least, greatest) = self.bounds(segment, column);
            let (points, reader) = (allowed.points_within(least, greatest), &mut readers[column]);
            self.stretches.swap(0, 1);
            let [narrow, wide] = &mut self.stretches;
            run.spend(wide.len() * points.map_or(1, <[_]>::len) * SEARCH_ROWS)?;
            for rows in wide.drain(..) {
                let exactly =
                    points.into_iter().flatten().map(|&point| (Bound::Included(point), Bound::Included(point)));
                for (low, high) in exactly.chain(points.is_none().then_some((allowed.low, allowed.high))) {
                    narrow.extend(Some(reader.between(rows.clone(), low, high)?).filter(|found| !found.is_empty()));
                }
            }
            if points.is_none() {
                return Ok(&sort_key[..=depth]);
            }
        }
        Ok(sort_key)
    }
}
