//! A place in a server's binlog: the set of transactions that lie before it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use staffa_common::{Error, Result};
use uuid::Uuid;

/// A server's id, and the tag that the transaction gave.
pub(super) type Origin = (Uuid, Option<String>);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Position {
    /// It means nothing on another server.
    File { server: String, name: String, offset: u64 },
    /// For each origin, the first and last number of each range. Ranges do not touch.
    MySql(BTreeMap<Origin, BTreeMap<u64, u64>>),
    /// For each domain, the server and number of its last transaction.
    MariaDb(BTreeMap<u32, (u32, u64)>),
}

impl Position {
    /// Whether everything before `other` is before this too.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { server, name, offset }, Self::File { server: same, name: other, offset: at }) => {
                server == same && (name.len(), name, offset) >= (other.len(), other, at)
            }
            (Self::MySql(own), Self::MySql(others)) => others.iter().all(|(origin, ranges)| {
                let holds = |(first, last)| {
                    own.get(origin).and_then(|own| own.range(..=first).next_back()).is_some_and(|(_, end)| end >= last)
                };
                ranges.iter().map(|(first, last)| (*first, last)).all(holds)
            }),
            (Self::MariaDb(own), Self::MariaDb(others)) => {
                others.iter().all(|(domain, (_, number))| own.get(domain).is_some_and(|(_, last)| last >= number))
            }
            _ => false,
        }
    }

    /// Takes in a later transaction.
    pub fn pass(&mut self, transaction: &Self) {
        match (self, transaction) {
            (Self::MySql(own), Self::MySql(added)) => {
                for (origin, ranges) in added {
                    let own = own.entry(origin.clone()).or_default();
                    ranges.iter().for_each(|(&first, &last)| add_range(own, first, last));
                }
            }
            (Self::MariaDb(own), Self::MariaDb(added)) => own.extend(added),
            (own, later) => own.clone_from(later),
        }
    }

    pub fn of_mysql(set: &str) -> Result<Self> {
        let mut origins = BTreeMap::<Origin, _>::new();
        for item in set.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let mut parts = item.split(':');
            let mut origin = (parts.next().unwrap_or_default().parse().map_err(|_| malformed(set))?, None);
            for part in parts {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match first.parse().ok().zip(last.parse().ok()) {
                    Some((first, last)) => add_range(origins.entry(origin.clone()).or_default(), first, last),
                    None => origin.1 = Some(part.to_owned()),
                }
            }
        }
        Ok(Self::MySql(origins))
    }

    pub fn of_mariadb(list: &str) -> Result<Self> {
        let read = |item: &str| match *item.trim().split('-').collect::<Vec<_>>() {
            [domain, server, number] => Some((domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?))),
            _ => None,
        };
        let domains = list.split(',').filter(|item| !item.is_empty()).map(read).collect::<Option<_>>();
        domains.map(Self::MariaDb).ok_or_else(|| malformed(list))
    }

    /// As the server spells it.
    pub fn spelled(&self) -> String {
        let origin = |((server, tag), ranges): (&Origin, &BTreeMap<u64, u64>)| {
            let parts = tag.iter().cloned().chain(ranges.iter().map(|(first, last)| format!("{first}-{last}")));
            parts.fold(server.to_string(), |text, part| format!("{text}:{part}"))
        };
        match self {
            Self::File { server, name, offset } => format!("{name}:{offset} on {server}"),
            Self::MySql(origins) => Vec::from_iter(origins.iter().map(origin)).join(","),
            Self::MariaDb(domains) => {
                Vec::from_iter(domains.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}")))
                    .join(",")
            }
        }
    }
}

fn add_range(ranges: &mut BTreeMap<u64, u64>, mut first: u64, mut last: u64) {
    while let Some((&start, &end)) =
        ranges.range(..=last.saturating_add(1)).next_back().filter(|(_, end)| end.saturating_add(1) >= first)
    {
        ranges.remove(&start);
        (first, last) = (first.min(start), last.max(end));
    }
    ranges.insert(first, last);
}

fn malformed(text: &str) -> Error {
    Error::invalid(format!("'{text}' is no binlog position"))
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::File { .. } => "file",
            Self::MySql(_) => "gtid",
            Self::MariaDb(_) => "mariadb",
        };
        write!(formatter, "{kind} {}", self.spelled())
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let file = |rest: &str| {
            let (place, server) = rest.rsplit_once(" on ")?;
            let (name, offset) = place.rsplit_once(':')?;
            Some(Self::File { server: server.to_owned(), name: name.to_owned(), offset: offset.parse().ok()? })
        };
        match text.split_once(' ') {
            Some(("gtid", set)) => Self::of_mysql(set),
            Some(("mariadb", list)) => Self::of_mariadb(list),
            other => other.and_then(|(_, rest)| file(rest)).ok_or_else(|| malformed(text)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: &str = "gtid 3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn a_position_covers_the_transactions_that_it_has_passed() {
        let cases = [
            (format!("{SERVER}:1-5:7-9"), format!("{SERVER}:6"), format!("{SERVER}:1-9")),
            (format!("{SERVER}:1-5"), format!("{SERVER}:batch:2"), format!("{SERVER}:1-5,{}:batch:2-2", &SERVER[5..])),
            ("gtid ".into(), format!("{SERVER}:3"), format!("{SERVER}:3-3")),
            ("mariadb 0-1-5,2-1-9".into(), "mariadb 0-2-6".into(), "mariadb 0-2-6,2-1-9".into()),
            ("file log.999999:900 on a".into(), "file log.1000000:4 on a".into(), "file log.1000000:4 on a".into()),
        ];
        for (before, transaction, after) in cases {
            let [before, transaction] = [before, transaction].map(|text| text.parse::<Position>().unwrap());
            let mut position = before.clone();
            position.pass(&transaction);
            assert_eq!(position.to_string(), after);
            assert!(
                position.covers(&before) && position.covers(&transaction) && !before.covers(&transaction),
                "{after}"
            );
        }
    }
}
