//! A session's system variables: its own values, over the globals as they were when it began, over the defaults.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use staffa_catalog::Catalog;
use staffa_catalog::ddl::Ddl;
use staffa_catalog::state::CatalogState;
use staffa_common::session::Parameter;
use staffa_common::text::format_value;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};
use staffa_parser::is_utf8;

use crate::rows::{Row, row};
use crate::variable_list::{ALIASES, Kind, SQL_MODES, VARIABLES};

const MAX_VALUE_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Variables {
    /// The values that are not defaults.
    values: Arc<BTreeMap<&'static str, Value>>,
    settings: Settings,
}

/// What statements read, ready to use.
#[derive(Clone, Copy, Debug)]
struct Settings {
    time_zone: TimeZone,
    query_timeout: Duration,
    distributed_min_rows: u64,
    enable_fast_paths: bool,
    enable_small_queries: bool,
    enable_materialized_view_rewrite: bool,
    pipes_as_concat: bool,
    autocommit: bool,
    read_only: bool,
    sql_select_limit: Option<u64>,
    query_mem_limit: Option<u64>,
}

impl Variables {
    pub fn new(catalog: &CatalogState) -> Self {
        let globals = catalog.globals.keys().filter_map(|name| Variable::named(name).ok());
        Self::from_values(globals.map(|variable| (variable.name, variable.global(catalog))).collect())
    }

    fn from_values(values: BTreeMap<&'static str, Value>) -> Self {
        let value = |name: &str| Variable::named(name).expect("the variable is listed").value_in(&values);
        let number = |name: &str| value(name).as_int().unwrap_or_default() as u64;
        let text = |name: &str| text_of(&value(name));
        let mut query_timeout = Duration::from_secs(number("query_timeout"));
        if let milliseconds @ 1.. = number("max_execution_time") {
            query_timeout = query_timeout.min(Duration::from_millis(milliseconds));
        }
        let settings = Settings {
            time_zone: text("time_zone").parse().expect("a zone is checked when it is set"),
            query_timeout,
            distributed_min_rows: number("distributed_min_rows"),
            enable_small_queries: number("enable_small_queries") == 1,
            enable_fast_paths: number("enable_fast_paths") == 1,
            enable_materialized_view_rewrite: number("enable_materialized_view_rewrite") == 1
                && number("enable_sync_materialized_view_rewrite") == 1,
            pipes_as_concat: text("sql_mode").contains("PIPES_AS_CONCAT"),
            autocommit: number("autocommit") == 1,
            read_only: number("transaction_read_only") == 1,
            sql_select_limit: Some(number("sql_select_limit")).filter(|&rows| rows < i64::MAX as u64),
            query_mem_limit: Some(number("query_mem_limit")).filter(|&bytes| bytes > 0),
        };
        Self { values: Arc::new(values), settings }
    }

    pub fn get(&self, name: &str) -> Result<Parameter> {
        Ok(typed(Variable::named(name)?.value_in(&self.values)))
    }

    pub fn global(catalog: &CatalogState, name: &str) -> Result<Parameter> {
        Ok(typed(Variable::named(name)?.global(catalog)))
    }

    /// `None` takes the global value.
    pub fn set(&mut self, name: &str, value: Option<Parameter>, catalog: &CatalogState) -> Result<()> {
        let variable = Variable::named(name)?;
        let value = value.map_or_else(|| Ok(variable.global(catalog)), |value| variable.accept(&value, catalog))?;
        let mut values = BTreeMap::clone(&self.values);
        values.insert(variable.name, value);
        *self = Self::from_values(values);
        Ok(())
    }

    /// Sets the value that new sessions start with. `None` restores the default.
    pub async fn set_global(catalog: &Catalog, name: &str, value: Option<Parameter>) -> Result<()> {
        let variable = Variable::named(name)?;
        let state = catalog.current();
        let value =
            value.map(|value| variable.accept(&value, &state)).transpose()?.filter(|value| *value != Value::Null);
        catalog.alter(Ddl::SetGlobal { name: variable.name.to_owned(), value: value.as_ref().map(text_of) }).await
    }

    pub fn time_zone(&self) -> TimeZone {
        self.settings.time_zone
    }

    /// `query_timeout`, or `max_execution_time` if that is set and shorter.
    pub fn query_timeout(&self) -> Duration {
        self.settings.query_timeout
    }

    pub fn distributed_min_rows(&self) -> u64 {
        self.settings.distributed_min_rows
    }

    pub fn enable_fast_paths(&self) -> bool {
        self.settings.enable_fast_paths
    }

    pub fn enable_small_queries(&self) -> bool {
        self.settings.enable_small_queries
    }

    /// False if either of StarRocks' two switches for it is off.
    pub fn enable_materialized_view_rewrite(&self) -> bool {
        self.settings.enable_materialized_view_rewrite
    }

    pub fn pipes_as_concat(&self) -> bool {
        self.settings.pipes_as_concat
    }

    pub fn autocommit(&self) -> bool {
        self.settings.autocommit
    }

    /// Whether the session has asked that its writes be refused.
    pub fn read_only(&self) -> bool {
        self.settings.read_only
    }

    pub fn sql_select_limit(&self) -> Option<u64> {
        self.settings.sql_select_limit
    }

    pub fn query_mem_limit(&self) -> Option<u64> {
        self.settings.query_mem_limit
    }

    /// The group that the session has chosen. Empty if it leaves that to the classifiers.
    pub fn resource_group(&self) -> &str {
        match self.values.get("resource_group") {
            Some(Value::Bytes(name)) => std::str::from_utf8(name).unwrap_or_default(),
            _ => "",
        }
    }

    /// Each name and its value as text, in order of name.
    pub(crate) fn rows(&self) -> Vec<Row> {
        let names = VARIABLES.iter().map(|(name, _)| *name).chain(ALIASES.iter().map(|(alias, _)| *alias));
        let describe = |name: &str| {
            let variable = Variable::named(name).expect("the variable is listed");
            match (variable.kind, variable.value_in(&self.values)) {
                (Kind::Switch(_) | Kind::FixedSwitch(_), value) => row![name, (value == Value::Int(1)).to_string()],
                (_, Value::Null) => row![name, ""],
                (_, value) => row![name, text_of(&value)],
            }
        };
        let mut rows: Vec<_> = names.map(describe).collect();
        rows.sort();
        rows
    }
}

#[derive(Clone, Copy)]
struct Variable {
    name: &'static str,
    kind: Kind,
}

impl Variable {
    fn named(name: &str) -> Result<Self> {
        let wanted = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name)).map_or(name, |(_, real)| real);
        let found = VARIABLES.iter().find(|(known, _)| known.eq_ignore_ascii_case(wanted));
        found
            .map(|&(name, kind)| Self { name, kind })
            .ok_or_else(|| Error::new(ErrorKind::UnknownVariable, format!("Unknown system variable '{name}'")))
    }

    fn default(self) -> Value {
        match self.kind {
            Kind::Switch(on) | Kind::FixedSwitch(on) => Value::Int(on.into()),
            Kind::Number { default, .. } | Kind::ReadOnlyNumber(default) => Value::Int(default),
            Kind::Choice(choices) => Value::text(choices[0]),
            Kind::Encoding(name) => Value::text(name),
            Kind::Zone => Value::text("UTC"),
            Kind::Group => Value::text(""),
            Kind::SqlMode => Value::text("ONLY_FULL_GROUP_BY"),
            Kind::Ignored(text) => number_or_text(text),
            Kind::ReadOnlyText(text) => text.map_or(Value::Null, Value::text),
        }
    }

    fn value_in(self, values: &BTreeMap<&str, Value>) -> Value {
        values.get(self.name).cloned().unwrap_or_else(|| self.default())
    }

    fn global(self, catalog: &CatalogState) -> Value {
        catalog.globals.get(self.name).and_then(|text| self.parse(text).ok()).unwrap_or_else(|| self.default())
    }

    fn accept(self, given: &Parameter, catalog: &CatalogState) -> Result<Value> {
        // Connector/J sets NULL to ask for results as they are stored, which they always are.
        if given.value == Value::Null && self.name == "character_set_results" {
            return Ok(Value::Null);
        }
        let text = format_value(&given.value, given.data_type);
        if matches!(self.kind, Kind::Group) && !text.is_empty() {
            catalog.resource_group(&text)?;
        }
        self.parse(&text)
    }

    fn parse(self, text: &str) -> Result<Value> {
        let name = self.name;
        if text.len() > MAX_VALUE_BYTES {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                format!("'{name}' holds at most {MAX_VALUE_BYTES} bytes"),
            ));
        }
        let wrong = || Error::invalid(format!("Variable '{name}' can't be set to the value of '{text}'"));
        let unsupported = |value: &str| Error::unsupported(format_args!("{name} = '{value}'"));
        let is = |word: &&str| word.eq_ignore_ascii_case(text);
        let switch = || match text.to_lowercase().as_str() {
            "1" | "on" | "true" => Ok(true),
            "0" | "off" | "false" => Ok(false),
            _ => Err(wrong()),
        };
        Ok(match self.kind {
            Kind::FixedSwitch(fixed) if switch()? != fixed => return Err(unsupported(text)),
            Kind::Switch(_) | Kind::FixedSwitch(_) => Value::Int(switch()?.into()),
            Kind::Number { least, most, .. } => {
                Value::Int(parse_size(text).filter(|&size| size >= least).ok_or_else(wrong)?.min(most))
            }
            Kind::Choice(choices) => Value::text(choices.iter().copied().find(is).ok_or_else(|| unsupported(text))?),
            Kind::Encoding(_) if is_utf8(text) || (name == "character_set_results" && is(&"binary")) => {
                Value::text(text.to_lowercase())
            }
            Kind::Encoding(_) => return Err(unsupported(text)),
            // The host's own zone is never used.
            Kind::Zone if is(&"SYSTEM") => self.default(),
            Kind::Zone => Value::text(text.parse::<TimeZone>()?.to_string()),
            Kind::SqlMode => {
                let upper = text.to_uppercase();
                let mut modes: Vec<_> = upper.split(',').map(str::trim).filter(|mode| !mode.is_empty()).collect();
                if let Some(mode) = modes.iter().find(|mode| !SQL_MODES.contains(mode)) {
                    return Err(unsupported(mode));
                }
                modes.sort_unstable();
                modes.dedup();
                Value::text(modes.join(","))
            }
            Kind::Group => Value::text(text),
            Kind::Ignored(_) => number_or_text(text),
            Kind::ReadOnlyText(_) | Kind::ReadOnlyNumber(_) => {
                return Err(Error::invalid(format!("Variable '{name}' is a read only variable")));
            }
        })
    }
}

/// Reads `4096`, `4K` or `2GB`.
fn parse_size(text: &str) -> Option<i128> {
    let upper = text.to_uppercase();
    let (digits, suffix) = upper.split_at(upper.find(char::is_alphabetic).unwrap_or(upper.len()));
    let power = ["", "K", "M", "G", "T"].iter().position(|unit| *unit == suffix.trim_end_matches('B'))?;
    digits.parse::<i128>().ok()?.checked_mul(1 << (10 * power))
}

fn number_or_text(text: &str) -> Value {
    text.parse::<i64>().map_or_else(|_| Value::text(text), |number| Value::Int(number.into()))
}

fn typed(value: Value) -> Parameter {
    Parameter { data_type: if value.as_int().is_some() { DataType::BigInt } else { DataType::STRING }, value }
}

fn text_of(value: &Value) -> String {
    format_value(value, DataType::BigInt)
}
