//! `SET` in all its forms, and `SET_VAR` hints.

use sqlparser::ast::{Expr, Ident, Value};
use sqlparser::tokenizer::Token;
use staffa_common::password::PasswordHash;
use staffa_common::{Error, Result};

use crate::DdlStatement;
use crate::reader::Reader;
use crate::statement::{Assignment, Statement, Target};

fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

impl Reader<'_> {
    pub(super) fn set(&mut self) -> Result<Statement> {
        self.refuse("SET", &["ROLE", "DEFAULT ROLE", "PROPERTY", "RESOURCE GROUP", "WAREHOUSE"])?;
        if self.take("PASSWORD") {
            return self.set_password().map(Statement::Ddl);
        }
        if *self.peek(1) != Token::Eq && self.take("CATALOG") {
            return self.switch_catalog();
        }
        Ok(Statement::Set(self.list(Self::assignments)?.concat()))
    }

    /// One item of the list. `NAMES` sets several variables.
    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        let global = self.choose(&[("GLOBAL", true), ("SESSION", false), ("LOCAL", false)]).unwrap_or(false);
        let system =
            |name: &str| if global { Target::Global(name.to_owned()) } else { Target::Session(name.to_owned()) };
        let assign = |name: &str, value: Option<Expr>| Assignment { target: system(name), value };
        if self.take_any(&["NAMES", "CHARACTER SET", "CHAR SET", "CHARSET"]) {
            let charset = (!self.take("DEFAULT")).then(|| self.name_or_string().map(text)).transpose()?;
            let names = ["character_set_client", "character_set_connection", "character_set_results"];
            let mut all = Vec::from(names.map(|name| assign(name, charset.clone())));
            if self.take("COLLATE") {
                let collation = (!self.take("DEFAULT")).then(|| self.name_or_string().map(text)).transpose()?;
                all.push(assign("collation_connection", collation));
            }
            return Ok(all);
        }
        if self.take("TRANSACTION") {
            let characteristics = self.list(Self::transaction_characteristic)?.into_iter();
            return Ok(characteristics.map(|(name, value)| assign(name, Some(text(value)))).collect());
        }
        let target = match self.peek(0) {
            Token::Word(word) if word.value.starts_with('@') => self.variable()?,
            _ => system(&self.name()?.to_lowercase()),
        };
        if !self.take_symbol(Token::Assignment) {
            self.expect_symbol(Token::Eq)?;
        }
        let value = match target {
            Target::User(_) => Some(self.expr()?),
            _ if self.take("DEFAULT") => None,
            _ => Some(self.setting_value()?),
        };
        Ok(vec![Assignment { target, value }])
    }

    fn variable(&mut self) -> Result<Target> {
        let first = Ident::new(self.peek(0).to_string());
        self.skip();
        let expr = match self.take_symbol(Token::Period) {
            true => Expr::CompoundIdentifier(vec![first, Ident::new(self.name()?)]),
            false => Expr::Identifier(first),
        };
        Target::of(&expr).ok_or_else(|| Error::invalid(format!("'{expr}' is not a variable")))
    }

    /// A bare word, such as `ON` or `utf8`, stands for its text.
    fn setting_value(&mut self) -> Result<Expr> {
        let is_alone = matches!(self.peek(1), Token::Comma | Token::RParen | Token::EOF);
        let is_literal = ["NULL", "TRUE", "FALSE"].iter().any(|word| self.at(word));
        match self.peek(0) {
            Token::Word(word) if is_alone && !is_literal && !word.value.starts_with('@') => self.name().map(text),
            _ => self.expr(),
        }
    }

    fn transaction_characteristic(&mut self) -> Result<(&'static str, &'static str)> {
        let choice = self.choose(&[
            ("ISOLATION LEVEL READ UNCOMMITTED", ("transaction_isolation", "READ-UNCOMMITTED")),
            ("ISOLATION LEVEL READ COMMITTED", ("transaction_isolation", "READ-COMMITTED")),
            ("ISOLATION LEVEL REPEATABLE READ", ("transaction_isolation", "REPEATABLE-READ")),
            ("ISOLATION LEVEL SERIALIZABLE", ("transaction_isolation", "SERIALIZABLE")),
            ("READ ONLY", ("transaction_read_only", "ON")),
            ("READ WRITE", ("transaction_read_only", "OFF")),
        ]);
        choice.ok_or_else(|| self.expected("ISOLATION LEVEL, READ ONLY or READ WRITE"))
    }

    fn set_password(&mut self) -> Result<DdlStatement> {
        let user = if self.take("FOR") { self.user()? } else { None };
        self.hides_text = true;
        self.expect_symbol(Token::Eq)?;
        let password = if self.take("PASSWORD") { self.bracketed(Self::string)? } else { self.string()? };
        Ok(DdlStatement::SetPassword { user, password: PasswordHash::of(password.as_bytes()) })
    }

    pub(super) fn alter_user(&mut self) -> Result<DdlStatement> {
        let user = self.user()?;
        if !self.take("IDENTIFIED") {
            return Err(self.unsupported_form("ALTER USER ..."));
        }
        self.hides_text = true;
        // Both plugins always work, so naming one changes nothing.
        self.take_any(&["WITH mysql_native_password", "WITH caching_sha2_password"]);
        self.refuse("IDENTIFIED", &["WITH", "AS", "BY PASSWORD"])?;
        self.expect("BY")?;
        Ok(DdlStatement::SetPassword { user, password: PasswordHash::of(self.string()?.as_bytes()) })
    }

    /// `None` is the current user.
    fn user(&mut self) -> Result<Option<String>> {
        if self.take_any(&["CURRENT_USER", "USER"]) {
            self.take_empty_brackets();
            return Ok(None);
        }
        let name = self.name_or_string()?;
        if !self.take("@%") && matches!(self.peek(0), Token::Word(host) if host.value.starts_with('@')) {
            return Err(Error::unsupported("an account for a host other than '%'"));
        }
        Ok(Some(name))
    }

    /// Reads the body of a hint comment. Hints other than `SET_VAR` only tune another planner.
    pub fn hint_settings(&mut self) -> Result<Vec<(String, Expr)>> {
        let mut settings = Vec::new();
        while !self.at_end() {
            if !self.take("SET_VAR") {
                self.skip();
                continue;
            }
            settings.extend(self.bracketed_list(|reader| {
                let name = reader.name_or_string()?.to_lowercase();
                reader.expect_symbol(Token::Eq)?;
                Ok((name, reader.setting_value()?))
            })?);
        }
        Ok(settings)
    }
}
