//! Joins a few rows to those that have their keys.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use staffa_common::{Result, Value};

use crate::plan::{JoinKind, Step};
use crate::rows::Rows;
use crate::run::Run;

impl Run<'_> {
    pub(crate) fn join(
        &mut self,
        first: &Step,
        second: &Step,
        keys: &[(usize, usize)],
        kind: JoinKind,
    ) -> Result<Rows> {
        let left = self.step(first, &[])?;
        let right = self.step(second, &Vec::from_iter(keys.iter().map(|&(key, _)| &left.columns[key][..])))?;
        let (hasher, mut index) = (RandomState::default(), HashMap::<u64, Vec<usize>>::default());
        for row in 0..right.count {
            index.entry(right.hash(&hasher, keys.iter().map(|&(_, key)| key), row)).or_default().push(row);
        }
        let (mut lefts, mut rights) = (Vec::new(), Vec::new());
        for row in 0..left.count {
            let agrees = |other: &usize| {
                let mut pairs = keys.iter().map(|&(own, key)| (&left.columns[own][row], &right.columns[key][*other]));
                pairs.all(|(own, other)| *own != Value::Null && own == other)
            };
            let candidates = index.get(&left.hash(&hasher, keys.iter().map(|&(key, _)| key), row));
            let mut matches = candidates.into_iter().flatten().copied().filter(agrees).peekable();
            let before = rights.len();
            match (kind, matches.peek().is_some()) {
                (JoinKind::Inner | JoinKind::Left, true) => rights.extend(matches.map(Some)),
                (JoinKind::Left | JoinKind::Anti, false) | (JoinKind::Semi, true) => rights.push(None),
                _ => {}
            }
            self.spend((rights.len() - before).saturating_sub(1))?;
            lefts.resize(rights.len(), Some(row));
        }
        let mut columns = self.copies(&left, &lefts)?;
        if matches!(kind, JoinKind::Inner | JoinKind::Left) {
            columns.extend(self.copies(&right, &rights)?);
        }
        Ok(Rows { count: lefts.len(), columns })
    }

    /// `None` gives a row of NULLs.
    fn copies(&mut self, source: &Rows, rows: &[Option<usize>]) -> Result<Vec<Vec<Value>>> {
        let mut copy = |column: &[Value], row: &Option<usize>| {
            let value = row.map_or(&Value::Null, |row| &column[row]);
            self.spend_on(value).map(|()| value.clone())
        };
        source.columns.iter().map(|column| rows.iter().map(|row| copy(column, row)).collect()).collect()
    }
}
