//! Pairs the rows of two runs with no index, where the key is one integer column that also sorts them.

use staffa_common::Result;
use staffa_common::schema::{Column, TableSchema};
use staffa_segment::{BLOCK_ROWS, ColumnMeta, PAGE_ROWS, Scratch, Segment, Stream};

use crate::key_index::Matches;

/// With fewer keys than one in this many rows of a block, each is searched for.
const ROWS_PER_SEARCH: usize = 8;

/// A new run's keys, which rise.
pub(crate) struct SortedKeys<'a> {
    column: &'a Column,
    keys: Vec<i64>,
}

impl<'a> SortedKeys<'a> {
    pub fn of(schema: &'a TableSchema, segment: &Segment) -> Result<Option<Self>> {
        let &[id] = &schema.key[..] else { return Ok(None) };
        let column = schema.column(id);
        let Some(meta) = segment.plain_integers(column).filter(|_| schema.sort_key.first() == Some(&id)) else {
            return Ok(None);
        };
        Ok(Some(Self { column, keys: segment.stream(meta, Stream::Values, None)? }))
    }

    /// `None` if `old` has a NULL or a wide key. `is_current` passes the old rows that still count.
    pub fn find_in(&self, old: &Segment, is_current: impl Fn(u32) -> bool) -> Result<Option<Matches>> {
        old.plain_integers(self.column).map(|meta| self.pair(old, meta, is_current)).transpose()
    }

    fn pair(&self, old: &Segment, meta: &ColumnMeta, is_current: impl Fn(u32) -> bool) -> Result<Matches> {
        let (mut matches, mut scratch, mut values) = (Matches::default(), Scratch::default(), Vec::<i64>::new());
        let (keys, mut next) = (&self.keys[..], 0);
        // Passes the keys below the bounds, and gives those within.
        let within = |next: &mut usize, (min, max): (i64, i64)| {
            *next += count_passed(&keys[*next..], |key| key < min);
            *next..*next + count_passed(&keys[*next..], |key| key <= max)
        };
        for (index, bounds) in meta.pages(Stream::Values).iter().enumerate() {
            if within(&mut next, (bounds.min, bounds.max)).is_empty() {
                continue;
            }
            let (page, first) = (old.page(meta, Stream::Values, index)?, index * PAGE_ROWS);
            for first in (first..(first + PAGE_ROWS).min(old.rows() as usize)).step_by(BLOCK_ROWS) {
                let block = page.block(first % PAGE_ROWS / BLOCK_ROWS);
                let own = within(&mut next, block.range());
                if own.is_empty() {
                    continue;
                }
                values.clear();
                block.decode(&mut scratch, &mut values);
                join(&values, &keys[own.clone()], |old, new| {
                    if is_current((first + old) as u32) {
                        matches.old.push((first + old) as u32);
                        matches.new.push((own.start + new) as u32);
                    }
                });
                next = own.end;
            }
        }
        Ok(matches)
    }
}

/// A partition point that is most often near.
fn count_passed(keys: &[i64], is_passed: impl Fn(i64) -> bool) -> usize {
    let mut end = 1;
    while end < keys.len() && is_passed(keys[end - 1]) {
        end *= 4;
    }
    keys[..end.min(keys.len())].partition_point(|&key| is_passed(key))
}

/// Reports the places of equal values. Both sides rise, and `new` lies within the bounds of `old`.
fn join(old: &[i64], new: &[i64], mut report: impl FnMut(usize, usize)) {
    if new.len() * ROWS_PER_SEARCH < old.len() {
        let found = new.iter().enumerate().filter_map(|(place, key)| Some((old.binary_search(key).ok()?, place)));
        return found.for_each(|(old, new)| report(old, new));
    }
    let (mut left, mut right) = (0, 0);
    while let (Some(own), Some(other)) = (old.get(left), new.get(right)) {
        if own == other {
            report(left, right);
        }
        left += usize::from(own <= other);
        right += usize::from(own >= other);
    }
}
