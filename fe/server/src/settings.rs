//! The flags that a frontend stores in the catalog when it starts.

use staffa_catalog::{Catalog, CatalogState, Ddl};
use staffa_common::password::PasswordHash;
use staffa_common::session::Parameter;
use staffa_common::{DataType, Error, Result, Value};
use staffa_schema::Variables;

use crate::NodeOptions;

pub async fn apply(catalog: &Catalog, options: &NodeOptions) -> Result<()> {
    let state = catalog.snapshot().await?;
    let password = options.root_password.as_ref().map(|password| PasswordHash::of(password.as_bytes()));
    if let Some(password) = password.filter(|password| state.users.get("root") != Some(password)) {
        catalog.alter(Ddl::SetPassword { user: "root".to_owned(), password }).await?;
    }
    if let Some(zone) = options.time_zone {
        let zone = Parameter { data_type: DataType::STRING, value: Value::text(zone.to_string()) };
        Variables::set_global(catalog, "time_zone", Some(zone)).await?;
    }
    Ok(())
}

pub fn has_empty_password(state: &CatalogState) -> bool {
    state.users.values().any(|password| password.matches(b""))
}

/// Refuses a frontend that other machines could log in to with no password, once its flags are applied to `state`.
pub fn check_password(state: &CatalogState, options: &NodeOptions) -> Result<()> {
    if options.is_exposed() && options.root_password.as_ref().map_or(has_empty_password(state), String::is_empty) {
        return Err(Error::invalid("an address beyond loopback needs a root password; give --root-password-file"));
    }
    Ok(())
}
