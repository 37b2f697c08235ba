//! What Stream Load, `LOAD DATA` and jobs share.
//!
//! [`Settings`] make a [`LoadRequest`], an [`Intake`] carries bodies into a transaction, and the bad rows that a commit
//! leaves out go into a table of their own, in that same commit.

// The futures of a load nest deeply, down to a call between nodes.
#![recursion_limit = "256"]

mod changes;
mod intake;
mod names;
mod parsing;
pub mod rejected;
mod request;
mod settings;

use std::path::PathBuf;
use std::sync::Arc;

pub use intake::{Intake, Tally};
pub use parsing::Parsed;
pub use request::{LOAD_SETTINGS, LoadRequest, MAX_TIMEOUT_SECONDS};
pub use settings::Settings;
use staffa_catalog::Catalog;
use staffa_common::Result;
use staffa_common::time_zone::TimeZone;
use staffa_load::computed::Bind;
use staffa_txn::Writer;

/// Gives the binder of a load's expressions, for its user, its time zone and the instant that it began.
pub type BindFor = Box<dyn Fn(&str, TimeZone, i64) -> Bind + Send + Sync>;

pub struct Ingest {
    pub catalog: Arc<Catalog>,
    pub writer: Arc<Writer>,
    pub bind_for: BindFor,
    /// An existing folder where a Parquet body waits until it is whole.
    pub spool_dir: PathBuf,
}

impl Ingest {
    /// The zone that the settings name, or else the cluster's.
    pub fn zone(&self, settings: Settings) -> Result<TimeZone> {
        let state = self.catalog.current();
        let zone = settings.text(&["timezone", "time_zone"])?.or(state.globals.get("time_zone").map(String::as_str));
        zone.map_or(Ok(TimeZone::UTC), str::parse)
    }
}
