//! What may be a name, and which database a statement may change.

use staffa_common::{Error, ErrorKind, Result};
use staffa_parser::TableName;

pub const INFORMATION_SCHEMA: &str = "information_schema";
const MAX_NAME_BYTES: usize = 1024;

pub(crate) fn is_system_database(name: &str) -> bool {
    name.eq_ignore_ascii_case(INFORMATION_SCHEMA)
}

pub(crate) fn check_name(kind: &str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        return Err(Error::new(
            ErrorKind::LimitExceeded,
            format!("a {kind}'s name has at most {MAX_NAME_BYTES} bytes"),
        ));
    }
    if name.is_empty() || name.contains('\0') {
        return Err(Error::invalid(format!("Incorrect {kind} name {name:?}")));
    }
    Ok(())
}

pub(crate) fn check_writable(database: &str) -> Result<()> {
    if is_system_database(database) {
        return Err(Error::new(ErrorKind::AccessDenied, format!("{INFORMATION_SCHEMA} is read-only")));
    }
    Ok(())
}

/// The database of a table or view that a statement is about to make or change.
pub(crate) fn writable_database(table: &TableName, current: Option<&str>) -> Result<String> {
    let database = table.database_or(current)?;
    check_writable(database)?;
    check_name("table", &table.name)?;
    Ok(database.to_owned())
}
