//! A load's settings, as StarRocks and Doris spell them in headers and in properties.

use std::fmt::Display;
use std::path::Path as FilePath;
use std::str::FromStr;

use http::HeaderMap;
use staffa_catalog::jobs::Properties;
use staffa_common::{Error, Result};
use staffa_load::Format;
use staffa_load::cells::show;
use staffa_load::compression::Compression;
use staffa_load::computed::Assignment;
use staffa_load::csv::Dialect;
use staffa_load::json::{Envelope, EnvelopeKind, Path};

use crate::names::split;

#[derive(Clone, Copy)]
pub enum Settings<'a> {
    Headers(&'a HeaderMap),
    Properties(&'a Properties),
}

impl<'a> Settings<'a> {
    /// What a message calls the setting.
    pub fn subject(&self, name: &str) -> String {
        format!("the {} {name}", if matches!(self, Self::Headers(_)) { "header" } else { "property" })
    }

    pub fn unfit(&self, name: &str, value: &str, wanted: impl Display) -> Error {
        Error::invalid(format!("{} is {}, but must be {wanted}", self.subject(name), show(value.as_bytes())))
    }

    /// A slip in a property's name must not pass for no setting. Each of `known` lists names, with spaces between.
    pub fn check_known(properties: &Properties, known: &[&str]) -> Result<()> {
        let is_known = |name: &&String| known.iter().flat_map(|list| list.split(' ')).any(|own| own == *name);
        let unknown = properties.keys().find(|name| !is_known(name));
        unknown.map_or(Ok(()), |name| Err(Error::unsupported(format!("the property {}", show(name.as_bytes())))))
    }

    /// The value of the first of `names` that has one.
    pub fn text(&self, names: &[&str]) -> Result<Option<&'a str>> {
        let value_of = |name: &str| match *self {
            Self::Headers(headers) => headers.get(name).map(|value| value.as_bytes()),
            Self::Properties(properties) => properties.get(name).map(String::as_bytes),
        };
        let found = names.iter().find_map(|name| Some((name, value_of(name).filter(|value| !value.is_empty())?)));
        let Some((name, value)) = found else { return Ok(None) };
        str::from_utf8(value)
            .map(Some)
            .map_err(|_| Error::invalid(format!("{} is not valid UTF-8", self.subject(name))))
    }

    pub(crate) fn envelope(&self, deletes_old_rows: bool) -> Result<Option<Envelope>> {
        let Some(name) = self.text(&["envelope"])?.filter(|name| !name.eq_ignore_ascii_case("none")) else {
            return Ok(None);
        };
        let kind = match name.to_lowercase().as_str() {
            "debezium" => EnvelopeKind::Debezium,
            "canal" => EnvelopeKind::Canal,
            _ => return Err(self.unfit("envelope", name, "debezium, canal or none")),
        };
        Ok(Some(Envelope { kind, table: self.text(&["envelope_table"])?.map(str::to_owned), deletes_old_rows }))
    }

    pub fn required(&self, name: &str) -> Result<&'a str> {
        self.text(&[name])?.ok_or_else(|| Error::invalid(format!("{} is missing", self.subject(name))))
    }

    pub(crate) fn json_paths(&self, format: &Format) -> Result<(Option<Vec<Path>>, Option<Path>)> {
        let (paths, root) = (self.text(&["jsonpaths"])?, self.text(&["json_root"])?);
        if paths.or(root).is_some() && !matches!(format, Format::Json { .. }) {
            return Err(Error::invalid("jsonpaths and json_root need the format json"));
        }
        let parse = |list: &str| {
            let paths: Vec<String> =
                serde_json::from_str(list).map_err(|_| self.unfit("jsonpaths", list, "a JSON array of strings"))?;
            paths.iter().map(|path| path.parse()).collect::<Result<_>>()
        };
        Ok((paths.map(parse).transpose()?, root.map(str::parse).transpose()?))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        let parse = |value: &str| value.to_lowercase().parse().map_err(|_| self.unfit(name, value, "true or false"));
        self.text(&[name])?.map(parse).transpose()
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&self, names: &[&str], least: T, most: T) -> Result<Option<T>> {
        let Some(value) = self.text(names)? else { return Ok(None) };
        match value.parse() {
            Ok(number) if least <= number && number <= most => Ok(Some(number)),
            _ => Err(self.unfit(&names.join(" or "), value, format!("a number from {least} to {most}"))),
        }
    }

    /// A value that may be written in hex, as `\x0D0A` or `\x0D\x0A`, or with `\t`, `\n` and `\r`.
    pub(crate) fn bytes(&self, names: &[&str]) -> Result<Option<Vec<u8>>> {
        let Some(value) = self.text(names)? else { return Ok(None) };
        if !value.starts_with(r"\x") && !value.starts_with(r"\X") {
            return Ok(Some(value.replace(r"\t", "\t").replace(r"\n", "\n").replace(r"\r", "\r").into_bytes()));
        }
        let decoded = hex::decode(value.to_lowercase().replace(r"\x", ""));
        decoded.map(Some).map_err(|_| self.unfit(&names.join(" or "), value, r"pairs of hex digits after \x"))
    }

    /// One byte, or `none`.
    fn mark(&self, name: &str, default: Option<u8>) -> Result<Option<u8>> {
        match self.bytes(&[name])?.as_deref() {
            None => Ok(default),
            Some(&[byte]) if byte.is_ascii() => Ok(Some(byte)),
            Some(word) if word.eq_ignore_ascii_case(b"none") => Ok(None),
            Some(other) => Err(self.unfit(name, &String::from_utf8_lossy(other), "one ASCII character, or none")),
        }
    }

    /// The bare names in a list, and those that are given an expression.
    pub(crate) fn names(&self, name: &str) -> Result<(Option<Vec<String>>, Vec<Assignment>)> {
        let (mut names, mut assignments) = (Vec::new(), Vec::new());
        let split = |list| split(list).ok_or_else(|| self.unfit(name, list, "names separated by commas"));
        for (name, expression) in self.text(&[name])?.map(split).transpose()?.unwrap_or_default() {
            match expression {
                Some(expression) => assignments.push(Assignment { name, expression }),
                None => names.push(name),
            }
        }
        Ok(((!names.is_empty()).then_some(names), assignments))
    }

    pub(crate) fn format(&self, spool_dir: &FilePath) -> Result<(Format, Option<Compression>)> {
        let name = self.text(&["format"])?.unwrap_or("csv").to_lowercase();
        // StarRocks reads a compression's name as a format: compressed CSV.
        let named = Compression::named(&name);
        let format = match name.as_str() {
            "json" => {
                let (by_line, in_array) = (self.flag("read_json_by_line")?, self.flag("strip_outer_array")?);
                Format::Json { by_line: by_line == Some(true) && in_array != Some(true) }
            }
            "parquet" => Format::Parquet { spool_dir: spool_dir.to_owned() },
            "arrow" => Format::Arrow,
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
