//! The table properties that say how many replicas a shard should have, and which tables share theirs.

use std::sync::Arc;

use staffa_common::ids::TableId;
use staffa_common::{Error, Result};

use crate::state::{CatalogState, TableDefinition};

const COUNT: &str = "replication_num";
const ALLOCATION: &str = "replication_allocation";
const GROUP: &str = "colocate_with";

const DEFAULT_REPLICAS: usize = 3;
const MAX_REPLICAS: usize = 32_767;

pub fn is_placement_property(key: &str) -> bool {
    [COUNT, ALLOCATION, GROUP].iter().any(|name| is_named(key, name))
}

fn is_named(key: &str, name: &str) -> bool {
    key.to_lowercase().trim_start_matches("default.") == name
}

impl CatalogState {
    pub(crate) fn set_replicas(&mut self, table: TableId, properties: Vec<(String, String)>) -> Result<()> {
        let asked = TableDefinition { properties, ..(*self.table_by_id(table)?.definition).clone() };
        if asked.property(GROUP).is_some() {
            return Err(Error::unsupported(format_args!("changing '{GROUP}' of a table that exists")));
        }
        let count = asked.wanted_replicas()?;
        for member in self.colocated_tables(table) {
            let properties = &mut Arc::make_mut(&mut self.table_mut(member)?.definition).properties;
            properties.retain(|(key, _)| !is_named(key, COUNT) && !is_named(key, ALLOCATION));
            properties.push((COUNT.to_owned(), count.to_string()));
        }
        Ok(())
    }
}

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
        self.properties.iter().rfind(|(key, _)| is_named(key, name)).map(|(_, value)| value.as_str())
    }
}
