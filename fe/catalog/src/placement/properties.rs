//! The table properties that say how many replicas a shard should have, and which tables share theirs.

use staffa_common::{Error, Result};

use crate::state::TableDefinition;

const COUNT: &str = "replication_num";
const ALLOCATION: &str = "replication_allocation";
const GROUP: &str = "colocate_with";
pub const PROPERTIES: [&str; 3] = [COUNT, ALLOCATION, GROUP];

const DEFAULT_REPLICAS: usize = 3;
const MAX_REPLICAS: usize = 32_767;

impl TableDefinition {
    /// A shard has fewer only while the cluster has too few backends.
    pub fn wanted_replicas(&self) -> Result<usize> {
        let parse = |name: &str, text: &str| {
            let count = text.trim().parse().ok().filter(|count| (1..=MAX_REPLICAS).contains(count));
            count
                .ok_or_else(|| Error::invalid(format!("'{name}' needs a count from 1 to {MAX_REPLICAS}, not '{text}'")))
        };
        let allocated = |text: &str| match text.split_once(':') {
            Some((tag, count)) if tag.trim() == "tag.location.default" && !count.contains(',') => {
                parse(ALLOCATION, count)
            }
            _ => Err(Error::unsupported(format_args!("'{ALLOCATION}' with a tag other than tag.location.default"))),
        };
        let count = self.property(COUNT).map(|text| parse(COUNT, text)).transpose()?;
        match (count, self.property(ALLOCATION).map(allocated).transpose()?) {
            (Some(count), Some(other)) if count != other => {
                Err(Error::invalid(format!("'{COUNT}' is {count}, but '{ALLOCATION}' asks for {other} replicas")))
            }
            (count, other) => Ok(count.or(other).unwrap_or(DEFAULT_REPLICAS)),
        }
    }

    pub fn colocation_group(&self) -> Option<&str> {
        self.property(GROUP).filter(|group| !group.is_empty())
    }

    fn property(&self, name: &str) -> Option<&str> {
        let is_wanted = |key: &str| key.to_lowercase().trim_start_matches("default.") == name;
        self.properties.iter().rfind(|(key, _)| is_wanted(key)).map(|(_, value)| value.as_str())
    }
}
