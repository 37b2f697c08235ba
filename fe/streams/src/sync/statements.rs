//! What a statement in the binlog means for the tables that it names.
//!
//! Only what is sure to be harmless, or a plain new column, is understood. Anything else makes a table be copied again.

use staffa_parser::sqlparser::dialect::MySqlDialect;
use staffa_parser::sqlparser::tokenizer::{Token, Tokenizer};

/// A database and a table. A table with no name is all of the database's.
pub(super) type Name = (String, String);

#[derive(Debug, PartialEq)]
pub(super) enum Effect {
    None,
    Begin,
    /// Of a transaction that another will commit.
    BeginPrepared,
    Commit,
    /// Some of the transaction's rows were undone.
    Undo,
    UndoAll,
    AddColumns(Name, Vec<NewColumn>),
    /// A table may have appeared in this database. Those that it had are as they were.
    MayCreate(String),
    /// These tables changed somehow, and others may have appeared.
    Unknown(Vec<Name>),
}

#[derive(Debug, PartialEq)]
pub(super) struct NewColumn {
    pub name: String,
    pub filling: Filling,
    pub place: Place,
}

/// What the rows that exist get.
#[derive(Debug, PartialEq)]
pub(super) enum Filling {
    Null,
    /// The type's own zero or empty text.
    Zero,
    Literal(String),
}

#[derive(Debug, PartialEq)]
pub(super) enum Place {
    First,
    After(String),
    Last,
}

/// Text that is no SQL to the library is cut at everything but letters, so that the names in it are still found.
pub(super) fn tokens(text: &str) -> Vec<Token> {
    let words = |_| {
        let words =
            text.split(|own: char| !own.is_alphanumeric() && !"_$".contains(own)).filter(|word| !word.is_empty());
        words.map(|word| Token::make_word(word, None)).collect()
    };
    let mut tokens = Tokenizer::new(&MySqlDialect {}, text).tokenize().unwrap_or_else(words);
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    tokens
}

/// Whether the token is one of the bare `words`, which have spaces between them.
fn is(token: &Token, words: &str) -> bool {
    matches!(token, Token::Word(own) if own.quote_style.is_none() && words.split(' ').any(|word| own.value.eq_ignore_ascii_case(word)))
}

fn has(tokens: &[Token], words: &str) -> bool {
    tokens.iter().any(|token| is(token, words))
}

fn skip<'a>(tokens: &'a [Token], words: &str) -> &'a [Token] {
    &tokens[tokens.iter().take_while(|token| is(token, words)).count()..]
}

fn word(token: &Token) -> Option<String> {
    match token {
        Token::Word(word) => Some(word.value.clone()),
        Token::DoubleQuotedString(name) => Some(name.clone()),
        _ => None,
    }
}

fn name_at<'a>(tokens: &'a [Token], database: &str) -> Option<(Name, &'a [Token])> {
    match tokens {
        [first, Token::Period, second, rest @ ..] => Some(((word(first)?, word(second)?), rest)),
        [only, rest @ ..] => Some(((database.to_owned(), word(only)?), rest)),
        [] => None,
    }
}

fn every_name(tokens: &[Token], database: &str) -> Vec<Name> {
    let starts = (0..tokens.len()).filter(|&place| place == 0 || tokens[place - 1] != Token::Period);
    starts.filter_map(|place| Some(name_at(&tokens[place..], database)?.0)).collect()
}

pub(super) fn effect(statement: &str, database: &str) -> Effect {
    let tokens = tokens(statement);
    // MariaDB logs `SET STATEMENT name = value FOR statement` whole.
    let start = tokens.iter().position(|token| is(token, "FOR") && is(&tokens[0], "SET")).map_or(0, |place| place + 1);
    let [verb, rest @ ..] = &tokens[start..] else { return Effect::None };
    let object = skip(rest, "OR REPLACE ONLINE IGNORE");
    let named = skip(object.get(1..).unwrap_or_default(), "IF NOT EXISTS");
    let (is_table, first) = (object.first().is_some_and(|own| is(own, "TABLE TABLES")), name_at(named, database));
    match word(verb).unwrap_or_default().to_uppercase().as_str() {
        "BEGIN" => Effect::Begin,
        "COMMIT" => Effect::Commit,
        "XA" if has(rest, "START BEGIN") => Effect::BeginPrepared,
        "ROLLBACK" if has(rest, "TO") => Effect::Undo,
        "ROLLBACK" => Effect::UndoAll,
        // If the table was dropped before, that statement has marked it for a copy.
        "CREATE" if is_table && object.get(1).is_some_and(|own| is(own, "IF")) => {
            first.map_or(Effect::None, |((database, _), _)| Effect::MayCreate(database))
        }
        "CREATE" if is_table => Effect::Unknown(first.map(|(name, _)| name).into_iter().collect()),
        "ALTER" if is_table => {
            // With IGNORE, MariaDB deletes the rows that break a constraint, and logs none of them.
            let may_delete = has(&rest[..rest.len() - object.len()], "IGNORE");
            first.map_or(Effect::None, |(name, clauses)| alteration(name, clauses, database, may_delete))
        }
        "DROP" | "CREATE"
            if object.first().is_some_and(|own| is(own, "DATABASE SCHEMA"))
                && (is(verb, "DROP") || has(rest, "REPLACE")) =>
        {
            Effect::Unknown(first.map(|((_, database), _)| (database, String::new())).into_iter().collect())
        }
        "DROP" | "RENAME" | "REPAIR" if is_table => Effect::Unknown(every_name(named, database)),
        "TRUNCATE" | "INSERT" | "UPDATE" | "DELETE" | "REPLACE" | "LOAD" | "WITH" => {
            Effect::Unknown(every_name(rest, database))
        }
        _ => Effect::None,
    }
}

/// Whether a table's definition has a foreign key that changes its rows.
pub(super) fn has_cascade(definition: &str) -> bool {
    tokens(definition).windows(2).any(|pair| is(&pair[0], "DELETE UPDATE") && is(&pair[1], "CASCADE SET"))
}

fn alteration(table: Name, tokens: &[Token], database: &str, may_delete: bool) -> Effect {
    let (mut depth, mut added) = (0, Vec::new());
    let clauses = tokens.split(|token| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        depth == 0 && *token == Token::Comma
    });
    for clause in clauses.filter(|clause| may_delete || !is_harmless(clause)) {
        match new_column(clause).filter(|_| !may_delete) {
            Some(column) => added.push(column),
            None => {
                // As in `EXCHANGE PARTITION p WITH TABLE other` and `RENAME TO other`.
                let rests = tokens.split(|token| is(token, "TABLE RENAME")).skip(1);
                let others = rests.filter_map(|rest| Some(name_at(skip(rest, "TO AS"), database)?.0));
                return Effect::Unknown(others.chain([table]).collect());
            }
        }
    }
    if added.is_empty() { Effect::None } else { Effect::AddColumns(table, added) }
}

fn is_harmless(clause: &[Token]) -> bool {
    const INDEXES: &str = "INDEX KEY UNIQUE FULLTEXT SPATIAL CHECK CONSTRAINT FOREIGN";
    let names_primary = clause.iter().filter_map(word).any(|word| word.eq_ignore_ascii_case("PRIMARY"));
    match clause {
        [] | [Token::SemiColon] => true,
        [first, ..]
            if is(
                first,
                "ALGORITHM LOCK COMMENT AUTO_INCREMENT FORCE ROW_FORMAT ENABLE DISABLE ALTER DEFAULT STATS_PERSISTENT",
            ) =>
        {
            true
        }
        [first, .., last] if is(first, "ENGINE") => is(last, "InnoDB"),
        [first, second, ..] if is(first, "ADD") && is(second, "PARTITION") => true,
        [first, second, ..] if is(first, "ADD DROP RENAME") && is(second, INDEXES) => {
            !names_primary && !has(clause, "CASCADE SET")
        }
        _ => false,
    }
}

fn new_column(clause: &[Token]) -> Option<NewColumn> {
    let [name, rest @ ..] = skip(clause.get(1..).filter(|_| is(&clause[0], "ADD"))?, "COLUMN IF NOT EXISTS") else {
        return None;
    };
    if is(name, "PRIMARY CONSTRAINT FOREIGN SYSTEM PERIOD")
        || has(rest, "AS GENERATED AUTO_INCREMENT PRIMARY KEY SERIAL REFERENCES PARTITION")
    {
        return None;
    }
    let after = |wanted: &str| rest.iter().position(|token| is(token, wanted)).map(|place| &rest[place + 1..]);
    let filling = match after("DEFAULT") {
        Some([value, ..]) if is(value, "NULL") => Filling::Null,
        Some([Token::SingleQuotedString(_), Token::SingleQuotedString(_), ..]) => return None,
        Some([Token::SingleQuotedString(text) | Token::Number(text, _), ..]) => Filling::Literal(text.clone()),
        Some([Token::Minus, Token::Number(digits, _), ..]) => Filling::Literal(format!("-{digits}")),
        Some(_) => return None,
        // Whether such a column may be NULL depends on a setting.
        None if is(rest.first()?, "TIMESTAMP") && !has(rest, "NULL") => return None,
        None if has(rest, "NOT") => Filling::Zero,
        None => Filling::Null,
    };
    let place = match after("AFTER") {
        Some(rest) => Place::After(word(rest.first()?)?),
        None if has(rest, "FIRST") => Place::First,
        None => Place::Last,
    };
    Some(NewColumn { name: word(name)?, filling, place })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(database: &str, table: &str) -> Name {
        (database.to_owned(), table.to_owned())
    }

    #[test]
    fn statements_that_change_no_row_are_passed_over() {
        let harmless = [
            "ALTER TABLE t ADD INDEX i (a, b), DROP KEY j, ALGORITHM=INPLACE, COMMENT 'a, DROP b'",
            "alter table t alter column a drop default",
            "ALTER TABLE t ENGINE = InnoDB",
            "ALTER TABLE t ADD UNIQUE (c)",
            "CREATE INDEX i ON t (a)",
            "DROP TEMPORARY TABLE IF EXISTS t",
            "CREATE DATABASE d",
            "ANALYZE TABLE t",
        ];
        harmless.iter().for_each(|statement| assert_eq!(effect(statement, "d"), Effect::None, "{statement}"));
    }

    #[test]
    fn plain_new_columns_are_understood() {
        let column = |name: &str, filling, place| NewColumn { name: name.to_owned(), filling, place };
        let statement = "/* tool */ ALTER TABLE `e`.`t` ADD a DECIMAL(5, 2) NOT NULL DEFAULT -1.5 AFTER `id`, ADD COLUMN `key` INT NOT NULL FIRST, \
            ADD KEY (a), ADD c TEXT COMMENT 'NOT'";
        let added = vec![
            column("a", Filling::Literal("-1.5".into()), Place::After("id".into())),
            column("key", Filling::Zero, Place::First),
            column("c", Filling::Null, Place::Last),
        ];
        assert_eq!(effect(statement, "d"), Effect::AddColumns(name("e", "t"), added));
    }

    #[test]
    fn creating_a_table_if_it_is_missing_changes_none() {
        assert_eq!(effect("CREATE TABLE IF NOT EXISTS t (a INT)", "d"), Effect::MayCreate("d".into()));
        assert_eq!(effect("create table if not exists e.t like u", "d"), Effect::MayCreate("e".into()));
    }

    #[test]
    fn anything_else_names_its_tables() {
        let statements = [
            "ALTER TABLE t ADD a INT, DROP COLUMN b",
            "ALTER TABLE t ADD a DATETIME DEFAULT CURRENT_TIMESTAMP",
            "ALTER TABLE t ADD a INT AS (b + 1)",
            "ALTER TABLE t DROP INDEX `PRIMARY`",
            "ALTER TABLE t ADD CONSTRAINT f FOREIGN KEY (a) REFERENCES p (a) ON DELETE CASCADE",
            "ALTER TABLE other EXCHANGE PARTITION p WITH TABLE d.t",
            "SET STATEMENT max_statement_time = 9 FOR ALTER TABLE t MODIFY a BIGINT",
            "ALTER TABLE t MODIFY c INT COMMENT 'x'",
            "ALTER IGNORE TABLE t ADD UNIQUE (c)",
            "ALTER ONLINE IGNORE TABLE t ADD c INT NOT NULL UNIQUE",
            "RENAME TABLE a TO b, c TO t",
            "DROP TABLE `u`,`t` /* generated by server */",
            "CREATE OR REPLACE TABLE t (a INT)",
            "truncate t",
            "UPDATE d.t SET a = 'unclosed",
        ];
        for statement in statements {
            assert!(
                matches!(effect(statement, "d"), Effect::Unknown(names) if names.contains(&name("d", "t"))),
                "{statement}"
            );
        }
        assert_eq!(effect("DROP DATABASE IF EXISTS e", "d"), Effect::Unknown(vec![name("e", "")]));
    }
}
