//! Keeps loads' bad rows for a while. Connectors fetch them with no login, so each list has a name that nobody can guess.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::Query;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use staffa_common::{Error, ErrorKind};
use staffa_load::Rejection;

use super::Memory;
use crate::reply::Failure;

const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Past either, the oldest lists go.
const MAX_BYTES: usize = 32 << 20;
const MAX_LISTS: usize = 4096;

struct List {
    name: String,
    made: Instant,
    text: String,
}

#[derive(Default)]
pub(super) struct RejectedRows(Mutex<VecDeque<List>>);

impl RejectedRows {
    /// Gives the list's address.
    pub fn keep(&self, rows: &[Rejection], host: &str) -> String {
        let line = |row: &Rejection| {
            let text = String::from_utf8_lossy(row.text.as_deref().unwrap_or_default())
                .replace('\n', "\\n")
                .replace('\r', "\\r");
            format!("Error: {}. Row: {text}\n", row.message)
        };
        let name = format!("error_log_{:016x}_{:016x}", rand::random::<u64>(), rand::random::<u64>());
        let address = format!("http://{host}/api/_load_error_log?file={name}");
        let mut lists = self.0.lock();
        lists.push_back(List { name, made: Instant::now(), text: rows.iter().map(line).collect() });
        let mut bytes: usize = lists.iter().map(|list| list.text.len()).sum();
        while bytes > MAX_BYTES || lists.len() > MAX_LISTS {
            bytes -= lists.pop_front().map_or(0, |list| list.text.len());
        }
        address
    }
}

pub(crate) async fn read(
    Extension(memory): Extension<Arc<Memory>>,
    Query(parameters): Query<HashMap<String, String>>,
) -> Result<impl IntoResponse, Failure> {
    let lists = memory.rejected.0.lock();
    let list = lists.iter().find(|list| parameters.get("file") == Some(&list.name) && list.made.elapsed() < LIFETIME);
    let list = list.ok_or_else(|| Error::new(ErrorKind::UnknownTable, "this frontend has no such list of bad rows"))?;
    Ok(([(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], list.text.clone()))
}
