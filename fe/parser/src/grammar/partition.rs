//! `PARTITION BY`, and the definitions of partitions.

use sqlparser::tokenizer::Token;
use staffa_common::partition::{SliceUnit, TimeSlice};
use staffa_common::{Error, ErrorKind, Result};

use crate::definition::{BulkStep, Literal, PartitionClause, PartitionDefinition, PartitionMethod, PartitionValues};
use crate::reader::Reader;

/// A partition column, perhaps cut into slices of time.
type PartitionKey = (String, Option<TimeSlice>);

impl Reader<'_> {
    /// What follows `PARTITION BY`, or Doris' `AUTO PARTITION BY`.
    pub(super) fn partition_clause(&mut self, automatic: bool) -> Result<PartitionClause> {
        let is_bracketed = *self.peek(1) == Token::LParen;
        let is_range = is_bracketed && self.take("RANGE");
        let is_list = is_bracketed && !is_range && self.take("LIST");
        let keys = match self.peek(0) {
            Token::LParen => self.bracketed_list(Self::partition_key)?,
            _ => self.list(Self::partition_key)?,
        };
        let is_listed = *self.peek(0) == Token::LParen && !self.at_query() && !self.take_empty_brackets();
        let partitions = if is_listed { self.bracketed_list(Self::partition_definition)? } else { Vec::new() };
        let method = match keys.as_slice() {
            [(_, Some(slice))] if !is_list => PartitionMethod::Range { automatic: Some(*slice) },
            _ if keys.iter().any(|(_, slice)| slice.is_some()) => {
                return Err(Error::unsupported("a time function in a list or among several partition columns"));
            }
            _ if is_range && automatic => return Err(Error::invalid("AUTO PARTITION BY RANGE needs date_trunc")),
            _ if is_range => PartitionMethod::Range { automatic: None },
            _ => PartitionMethod::List { automatic: automatic || !is_list },
        };
        Ok(PartitionClause { method, columns: keys.into_iter().map(|(column, _)| column).collect(), partitions })
    }

    fn partition_key(&mut self) -> Result<PartitionKey> {
        let is_call = *self.peek(1) == Token::LParen && !matches!(self.peek(2), Token::RParen);
        let (column, slice) = if is_call && self.take("date_trunc") {
            self.bracketed(Self::date_trunc_arguments)?
        } else if is_call && self.take("time_slice") {
            self.bracketed(Self::time_slice_arguments)?
        } else {
            return Ok((self.partition_column()?, None));
        };
        Ok((column, Some(slice)))
    }

    /// Only functions that no time zone affects may place rows, or a reader in another zone would look elsewhere.
    fn partition_column(&mut self) -> Result<String> {
        let name = self.name()?;
        if *self.peek(0) != Token::LParen {
            return Ok(name);
        }
        let message =
            format!("partitioning by {name}() is not supported; use columns, or date_trunc or time_slice of one");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// StarRocks puts the unit first, and Doris last.
    fn date_trunc_arguments(&mut self) -> Result<(String, TimeSlice)> {
        let first_unit = self.take_string();
        if first_unit.is_some() {
            self.expect_symbol(Token::Comma)?;
        }
        let column = self.partition_column()?;
        let unit = match first_unit {
            Some(unit) => unit,
            None => self.expect_symbol(Token::Comma).and_then(|()| self.string())?,
        };
        Ok((column, TimeSlice { count: 1, unit: slice_unit(&unit)? }))
    }

    fn time_slice_arguments(&mut self) -> Result<(String, TimeSlice)> {
        let column = self.partition_column()?;
        self.expect_symbol(Token::Comma)?;
        self.expect("INTERVAL")?;
        let slice = self.time_step()?;
        if self.take_symbol(Token::Comma) {
            self.refuse("partitioning by time_slice with", &["CEIL"])?;
            self.expect("FLOOR")?;
        }
        Ok((column, slice))
    }

    fn time_step(&mut self) -> Result<TimeSlice> {
        let count = self.number::<std::num::NonZeroU16>()?.get().into();
        Ok(TimeSlice { count, unit: slice_unit(&self.name()?)? })
    }

    fn partition_definition(&mut self) -> Result<PartitionDefinition> {
        if self.take("PARTITION") { self.single_partition() } else { self.bulk_partitions() }
    }

    pub(super) fn single_partition(&mut self) -> Result<PartitionDefinition> {
        let if_not_exists = self.take("IF NOT EXISTS");
        let name = self.name()?;
        self.expect("VALUES")?;
        let values = if self.take("LESS THAN") {
            PartitionValues::LessThan(self.tuple()?)
        } else if self.take("IN") {
            PartitionValues::In(self.bracketed_list(Self::tuple)?)
        } else if self.take_symbol(Token::LBracket) {
            let lower = self.tuple()?;
            self.expect_symbol(Token::Comma)?;
            let upper = self.tuple()?;
            self.expect_symbol(Token::RParen)?;
            PartitionValues::Between(lower, upper)
        } else {
            return Err(self.expected("LESS THAN, IN or ["));
        };
        let properties = if *self.peek(0) == Token::LParen { self.properties()? } else { Vec::new() };
        Ok(PartitionDefinition::Single { name, if_not_exists, values, properties })
    }

    fn tuple(&mut self) -> Result<Vec<Literal>> {
        if *self.peek(0) == Token::LParen { self.bracketed_list(Self::literal) } else { Ok(vec![self.literal()?]) }
    }

    /// `START (a) END (b) EVERY (INTERVAL 1 DAY)`, or Doris' `FROM (a) TO (b) INTERVAL 1 DAY`.
    pub(super) fn bulk_partitions(&mut self) -> Result<PartitionDefinition> {
        let until = self
            .choose(&[("START", "END"), ("FROM", "TO")])
            .ok_or_else(|| self.expected("PARTITION, START or FROM"))?;
        let start = self.bracketed(Self::literal)?;
        self.expect(until)?;
        let end = self.bracketed(Self::literal)?;
        let step = if self.take("EVERY") { self.bracketed(Self::bulk_step)? } else { self.bulk_step()? };
        Ok(PartitionDefinition::Bulk { start, end, step })
    }

    fn bulk_step(&mut self) -> Result<BulkStep> {
        if self.take("INTERVAL") && matches!(self.peek(1), Token::Word(_)) {
            return self.time_step().map(BulkStep::Time);
        }
        Ok(BulkStep::Number(self.number::<std::num::NonZeroU64>()?.get()))
    }
}

fn slice_unit(name: &str) -> Result<SliceUnit> {
    Ok(match name.to_lowercase().as_str() {
        "hour" => SliceUnit::Hour,
        "day" => SliceUnit::Day,
        "week" => SliceUnit::Week,
        "month" => SliceUnit::Month,
        "quarter" => SliceUnit::Quarter,
        "year" => SliceUnit::Year,
        _ => return Err(Error::unsupported(format_args!("partitioning by the unit '{name}'"))),
    })
}
