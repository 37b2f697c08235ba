//! A Stream Load's headers, as StarRocks and Doris spell them.

use std::str::FromStr;
use std::time::Duration;

use axum::http::HeaderMap;
use staffa_common::time_zone::TimeZone;
use staffa_common::{Error, Result};
use staffa_load::cells::show;
use staffa_load::compression::Compression;
use staffa_load::computed::{Assignment, Expressions};
use staffa_load::csv::Dialect;
use staffa_load::{Format, ReadOptions};
use staffa_txn::LoadOptions;

use super::names::split;
use crate::Services;

const MAX_TIMEOUT_SECONDS: u64 = 259_200;

/// Headers that would change what a load means, each with the value that asks for nothing.
const REFUSED: [(&str, &str); 15] = [
    ("where", ""),
    ("jsonpaths", ""),
    ("json_root", ""),
    ("temporary_partitions", ""),
    ("partial_update", "false"),
    ("partial_columns", "false"),
    ("unique_key_update_mode", "upsert"),
    ("merge_condition", ""),
    ("function_column.sequence_col", ""),
    ("merge_type", "append"),
    ("delete", ""),
    ("hidden_columns", ""),
    ("two_phase_commit", "false"),
    ("negative", "false"),
    ("empty_field_as_null", "false"),
];

pub(super) struct LoadRequest {
    pub load: LoadOptions,
    pub read: ReadOptions,
    pub max_filter_ratio: f64,
    pub timeout: Duration,
}

impl LoadRequest {
    pub fn from_headers(headers: &HeaderMap, user: &str, services: &Services) -> Result<Self> {
        let headers = Headers(headers);
        for (name, harmless) in REFUSED {
            if headers.text(&[name])?.is_some_and(|value| !value.eq_ignore_ascii_case(harmless)) {
                return Err(Error::unsupported(format!("the header {name}")));
            }
        }
        let state = services.catalog.current();
        let zone = headers.text(&["timezone", "time_zone"])?.or(state.globals.get("time_zone").map(String::as_str));
        let (format, compression) = headers.format(services)?;
        let (zone, now_micros) = (zone.map_or(Ok(TimeZone::UTC), str::parse)?, services.catalog.now_micros());
        let (columns, assignments) = headers.names("columns")?;
        let (partitions, strays) = headers.names("partitions")?;
        if !strays.is_empty() {
            return Err(Error::unsupported("an expression in the header partitions"));
        }
        let read = ReadOptions {
            compression,
            columns,
            expressions: (!assignments.is_empty())
                .then(|| Expressions { assignments, bind: (services.bind_for)(user, zone, now_micros) }),
            null_text: headers.bytes(&["null_value"])?,
            strict: headers.flag("strict_mode")?.unwrap_or(true),
            zone,
            now_micros,
            ..ReadOptions::new(format)
        };
        let load =
            LoadOptions { label: headers.text(&["label"])?.map(str::to_owned), partitions, ..LoadOptions::default() };
        let max_filter_ratio = headers.number(&["max_filter_ratio"], 0.0, 1.0)?.unwrap_or(0.0);
        let seconds = headers.number(&["timeout"], 1, MAX_TIMEOUT_SECONDS)?.unwrap_or(MAX_TIMEOUT_SECONDS);
        Ok(Self { load, read, max_filter_ratio, timeout: Duration::from_secs(seconds) })
    }
}

struct Headers<'a>(&'a HeaderMap);

fn bad_header(name: &str, value: &str, wanted: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the header {name} is {}, but must be {wanted}", show(value.as_bytes())))
}

impl<'a> Headers<'a> {
    /// The value of the first of `names` that has one.
    fn text(&self, names: &[&str]) -> Result<Option<&'a str>> {
        let found = names.iter().find_map(|name| Some((name, self.0.get(*name).filter(|value| !value.is_empty())?)));
        let Some((name, value)) = found else { return Ok(None) };
        str::from_utf8(value.as_bytes())
            .map(Some)
            .map_err(|_| Error::invalid(format!("the header {name} is not valid UTF-8")))
    }

    fn flag(&self, name: &str) -> Result<Option<bool>> {
        let parse = |value: &str| value.to_lowercase().parse().map_err(|_| bad_header(name, value, "true or false"));
        self.text(&[name])?.map(parse).transpose()
    }

    fn number<T: FromStr + PartialOrd + std::fmt::Display>(
        &self,
        names: &[&str],
        least: T,
        most: T,
    ) -> Result<Option<T>> {
        let Some(value) = self.text(names)? else { return Ok(None) };
        match value.parse() {
            Ok(number) if least <= number && number <= most => Ok(Some(number)),
            _ => Err(bad_header(&names.join(" or "), value, format!("a number from {least} to {most}"))),
        }
    }

    /// A value that may be written in hex, as `\x0D0A` or `\x0D\x0A`, or with `\t`, `\n` and `\r`.
    fn bytes(&self, names: &[&str]) -> Result<Option<Vec<u8>>> {
        let Some(value) = self.text(names)? else { return Ok(None) };
        if !value.starts_with(r"\x") && !value.starts_with(r"\X") {
            return Ok(Some(value.replace(r"\t", "\t").replace(r"\n", "\n").replace(r"\r", "\r").into_bytes()));
        }
        let decoded = hex::decode(value.to_lowercase().replace(r"\x", ""));
        decoded.map(Some).map_err(|_| bad_header(&names.join(" or "), value, r"pairs of hex digits after \x"))
    }

    /// One byte, or `none`.
    fn mark(&self, name: &str, default: Option<u8>) -> Result<Option<u8>> {
        match self.bytes(&[name])?.as_deref() {
            None => Ok(default),
            Some(&[byte]) if byte.is_ascii() => Ok(Some(byte)),
            Some(word) if word.eq_ignore_ascii_case(b"none") => Ok(None),
            Some(other) => Err(bad_header(name, &String::from_utf8_lossy(other), "one ASCII character, or none")),
        }
    }

    /// The bare names in a list, and those that are given an expression.
    fn names(&self, header: &str) -> Result<(Option<Vec<String>>, Vec<Assignment>)> {
        let (mut names, mut assignments) = (Vec::new(), Vec::new());
        let split = |list| split(list).ok_or_else(|| bad_header(header, list, "names separated by commas"));
        for (name, expression) in self.text(&[header])?.map(split).transpose()?.unwrap_or_default() {
            match expression {
                Some(expression) => assignments.push(Assignment { name, expression }),
                None => names.push(name),
            }
        }
        Ok(((!names.is_empty()).then_some(names), assignments))
    }

    fn format(&self, services: &Services) -> Result<(Format, Option<Compression>)> {
        let name = self.text(&["format"])?.unwrap_or("csv").to_lowercase();
        // StarRocks reads a compression's name as a format: compressed CSV.
        let named = Compression::named(&name);
        let format = match name.as_str() {
            "json" => {
                let (by_line, in_array) = (self.flag("read_json_by_line")?, self.flag("strip_outer_array")?);
                Format::Json { by_line: by_line == Some(true) && in_array != Some(true) }
            }
            "parquet" => Format::Parquet { spool_dir: services.spool_dir.clone() },
            "csv_with_names" => self.csv(true)?,
            _ if name == "csv" || named.is_some() => self.csv(false)?,
            _ => return Err(Error::unsupported(format!("the format {}", show(name.as_bytes())))),
        };
        Ok((format, self.compression()?.or(named)))
    }

    fn csv(&self, has_names: bool) -> Result<Format> {
        let usual = Dialect::new(&self.bytes(&["column_separator"])?.unwrap_or_else(|| b"\t".to_vec()));
        let dialect = Dialect {
            row_delimiter: self.bytes(&["row_delimiter", "line_delimiter"])?.unwrap_or(usual.row_delimiter),
            quote: self.mark("enclose", usual.quote)?,
            escape: self.mark("escape", None)?,
            trim_space: self.flag("trim_space")?.unwrap_or(false),
            trim_quotes: self.flag("trim_double_quotes")?.unwrap_or(false),
            separator: usual.separator,
        };
        let skip_lines = self.number(&["skip_header", "skip_lines"], 0, u64::MAX)?.unwrap_or(0);
        Ok(Format::Csv { dialect, skip_lines, has_names })
    }

    /// A connector may name the one compression in two headers.
    fn compression(&self) -> Result<Option<Compression>> {
        let Some(name) = self.text(&["compression", "compress_type", "content-encoding"])? else { return Ok(None) };
        match name.to_lowercase().as_str() {
            "none" | "plain" | "identity" => Ok(None),
            name => Compression::named(name)
                .map(Some)
                .ok_or_else(|| Error::unsupported(format!("the compression {}", show(name.as_bytes())))),
        }
    }
}
