//! Where a routine load starts in each partition.

use std::collections::BTreeMap;

use rdkafka::Offset;
use staffa_catalog::jobs::{Offsets, Progress, Properties};
use staffa_common::text::parse_integer;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, Result};
use staffa_ingest::Settings;

use super::client::Client;

const DEFAULTS: [&str; 3] = ["property.kafka_default_offsets", "kafka_default_offsets", "property.auto.offset.reset"];

#[derive(Default)]
pub(crate) struct Starts {
    partitions: BTreeMap<i32, Offsets>,
    /// Whether the job forgets its other partitions.
    are_all: bool,
}

impl Starts {
    pub fn apply(&self, progress: &mut Progress) {
        progress.partitions.retain(|_, _| !self.are_all);
        progress.partitions.extend(&self.partitions);
    }

    /// Asks the brokers, and blocks. Without `are_all`, only the partitions that `asked` lists are placed.
    pub(super) fn find(source: &Properties, asked: &Properties, are_all: bool, zone: TimeZone) -> Result<Self> {
        let (client, asked) = (Client::new(source)?, Settings::Properties(asked));
        let existing = client.partitions()?;
        let items =
            |name| Ok::<_, Error>(asked.text(&[name])?.map(|list| Vec::from_iter(list.split(',').map(str::trim))));
        let number = |text: &&str| {
            let known = text.parse().ok().filter(|number| existing.contains(number));
            known.ok_or_else(|| {
                asked.unfit("kafka_partitions", text, format!("among the topic's {} partitions", existing.len()))
            })
        };
        let listed =
            items("kafka_partitions")?.map(|list| list.iter().map(number).collect::<Result<Vec<i32>>>()).transpose()?;
        let partitions = listed.clone().unwrap_or_else(|| if are_all { existing.clone() } else { Vec::new() });
        let default = Settings::Properties(source).text(&DEFAULTS)?.unwrap_or("OFFSET_END");
        let places = match items("kafka_offsets")? {
            Some(places) if listed.is_some() && places.len() == partitions.len() => places,
            None if are_all || listed.is_none() => vec![default; partitions.len()],
            _ => return Err(Error::invalid("kafka_offsets must have one offset for each of kafka_partitions")),
        };
        let (firsts, ends) =
            (client.offsets_at(&existing, Offset::Beginning)?, client.offsets_at(&existing, Offset::End)?);
        let mut starts = Self { are_all, ..Self::default() };
        for (partition, place) in partitions.into_iter().zip(places) {
            let (first, end) = (firsts[&partition], ends[&partition]);
            let next = match (place.to_lowercase().as_str(), place.parse::<i64>()) {
                ("offset_beginning" | "earliest", _) => first,
                ("offset_end" | "latest", _) => end,
                (_, Ok(offset)) if (first..=end).contains(&offset) => offset,
                (_, Ok(_)) => {
                    return Err(asked.unfit(
                        "kafka_offsets",
                        place,
                        format!("from {first} to {end} in partition {partition}"),
                    ));
                }
                _ => {
                    let unfit =
                        |_| asked.unfit("kafka_offsets", place, "OFFSET_BEGINNING, OFFSET_END, an offset or a time");
                    let local = parse_integer(place.as_bytes(), DataType::DateTime, zone).map_err(unfit)?;
                    client.offsets_at(&[partition], Offset::Offset(zone.to_utc(local as i64) / 1000))?[&partition]
                }
            };
            starts.partitions.insert(partition, Offsets { next, end });
        }
        Ok(starts)
    }
}
