//! `staffa recover`: makes a stopped frontend the only one of its cluster.

use std::path::Path;

use staffa_catalog::Recovery;
use staffa_common::text::format_value;
use staffa_common::{DataType, Error, Result, Value};

use crate::folder::Folders;

/// Gives a report for the operator.
pub fn recover(data_dir: &Path) -> Result<String> {
    let no_frontend = || Error::invalid(format!("{} is not the data folder of a frontend", data_dir.display()));
    if !data_dir.is_dir() {
        return Err(no_frontend());
    }
    let folders = Folders::claim(data_dir, &[], true)?;
    let file = folders.stored_identity()?.ok_or_else(no_frontend)?;
    let identity = file.get();
    let cluster = identity.cluster.filter(|_| identity.role.is_frontend()).ok_or_else(no_frontend)?;
    let Recovery {
        last_entry,
        last_entry_micros,
        unconfirmed_entries,
        unconfirmed_labels,
        was_voter,
        removed_frontends,
    } = staffa_catalog::recover(folders.fs.clone(), &folders.catalog(), identity.node, cluster)?;
    file.change(|identity| identity.frontends.retain(|(node, _)| *node == identity.node))?;

    let time = format_value(&Value::Int(last_entry_micros.into()), DataType::DateTime);
    let mut lines = vec![
        format!("Frontend {} is now the only one of its cluster.", identity.node),
        format!("Kept: the catalog up to entry {last_entry}, logged at {time} UTC."),
        "Lost: every load and change that the cluster acknowledged after that, if it did.".to_owned(),
    ];
    if !was_voter {
        lines.push("This frontend had no vote, so it may have been behind the others.".to_owned());
    }
    if unconfirmed_entries > 0 {
        lines.push(format!(
            "The last {unconfirmed_entries} entries were kept, though they may not have been acknowledged."
        ));
    }
    lines.extend(unconfirmed_labels.iter().map(|label| format!("Kept but not confirmed: the load '{label}'.")));
    lines.extend(removed_frontends.iter().map(|(node, info)| format!("Removed: frontend {node} at {}.", info.address)));
    lines.push(
        "Start this frontend, restart the backends, and run ALTER SYSTEM RECOVER to list any lost rows.".to_owned(),
    );
    Ok(lines.join("\n"))
}
