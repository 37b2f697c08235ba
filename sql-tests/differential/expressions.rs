//! Random values, conditions and aggregates over the columns in scope.
//!
//! Whether an overflow is met depends on which rows an operator sees, and a plan may change that.
//! So each expression carries a bound on its size, and only `unbounded_` ones may overflow.

use rand::Rng;
use rand::rngs::StdRng;
use staffa_common::DataType;

use super::domain::{Class, Domain, Spread, pick, quote};

const COMPARISONS: [&str; 9] = ["=", "=", "<>", "<", "<=", ">", ">=", "<", ">"];
const SMALL_NUMBERS: Domain = Domain::dense(DataType::BigInt, 12);

#[derive(Clone)]
pub struct Expression {
    pub sql: String,
    /// Where to find literals that are worth comparing it with.
    pub domain: Domain,
    /// For exact numbers, a bound on the absolute value and the digits after the point.
    pub magnitude: f64,
    scale: u8,
    /// A bound on the rows that share one value, which bounds a join on it.
    pub repeats: usize,
}

impl Expression {
    pub fn new(sql: String, domain: Domain) -> Self {
        Self { sql, domain, magnitude: domain.magnitude(), scale: domain.data_type.scale(), repeats: usize::MAX }
    }

    pub fn count(sql: String, magnitude: usize) -> Self {
        Self { magnitude: magnitude.max(20) as f64, ..Self::new(sql, SMALL_NUMBERS) }
    }

    /// Something computed from this, with values of the same kind.
    pub fn derived(&self, sql: String) -> Self {
        Self { sql, repeats: usize::MAX, ..self.clone() }
    }

    /// Something that may have the values of this or of `other`.
    pub fn merged(&self, other: &Self, sql: String) -> Self {
        let mut merged = self.derived(sql);
        (merged.magnitude, merged.scale) = (self.magnitude.max(other.magnitude), self.scale.max(other.scale));
        merged
    }

    pub fn class(&self) -> Class {
        self.domain.class()
    }

    fn fits(&self) -> bool {
        self.magnitude * 10f64.powi(self.scale.into()) < if self.scale == 0 { 9e18 } else { 1e36 } && self.scale <= 24
    }

    /// Whether some type holds the values of both.
    pub fn compares_with(&self, other: &Self) -> bool {
        self.class() == other.class()
            && match self.class() {
                Class::Exact => self.scale == other.scale || self.merged(other, String::new()).fits(),
                // A sum must not mix floats of different signs and roundings.
                Class::Float => self.domain.spread == other.domain.spread,
                _ => true,
            }
    }

    fn literal(&self, random: &mut StdRng) -> String {
        self.domain.literal(self.domain.random_index(random))
    }

    /// A literal to compare with, sometimes one that the type cannot hold.
    fn bound(&self, random: &mut StdRng) -> String {
        let text = self.domain.text(self.domain.random_index(random));
        match (random.random_range(0..30), self.class()) {
            (0, _) => "NULL".into(),
            (1..4, Class::Exact) if self.magnitude < 1e15 => text.clone() + if text.contains('.') { "5" } else { ".5" },
            (4, Class::Exact) => pick(random, &["128", "-32769", "2147483648", "-99999999999"]).into(),
            (1..6, Class::Text) => quote(&text.chars().take(random.random_range(0..32)).collect::<String>()),
            (1..4, Class::Temporal) => quote(&format!("{} 12:00:00", &text[..10])),
            (4..6, Class::Temporal) => quote(&text[..10]),
            _ => self.literal(random),
        }
    }
}

pub fn pick_where(random: &mut StdRng, scope: &[Expression], test: impl Fn(&Expression) -> bool) -> Option<Expression> {
    let fitting: Vec<&Expression> = scope.iter().filter(|column| test(column)).collect();
    (!fitting.is_empty()).then(|| pick(random, &fitting).clone())
}

/// Favours a table's key columns, which come first, since pruning works on them.
fn column(random: &mut StdRng, scope: &[Expression]) -> Expression {
    let end = if random.random_ratio(1, 4) { scope.len().min(3) } else { scope.len() };
    pick(random, &scope[..end])
}

/// Mostly a plain column.
pub fn value(random: &mut StdRng, scope: &[Expression], depth: u32) -> Expression {
    if depth == 0 || random.random_ratio(2, 3) {
        return column(random, scope);
    }
    let inner = value(random, scope, depth - 1);
    let sql = &inner.sql;
    match (random.random_range(0..8), inner.class()) {
        (0 | 1, _) => {
            let condition = condition(random, scope, depth - 1);
            match pick_where(random, scope, |other| inner.compares_with(other)).filter(|_| random.random_ratio(2, 3)) {
                Some(other) => inner.merged(&other, format!("CASE WHEN {condition} THEN {sql} ELSE {} END", other.sql)),
                None => inner.derived(format!("CASE WHEN {condition} THEN {sql} END")),
            }
        }
        (2, Class::Temporal) => {
            inner.derived(format!("coalesce({sql}, CAST({} AS {}))", inner.literal(random), inner.domain.data_type))
        }
        (2, _) => inner.derived(format!("coalesce({sql}, {})", inner.literal(random))),
        (3, Class::Exact) if inner.scale == 0 && inner.fits() => {
            let (operator, divisor) = (pick(random, &["%", "%", "DIV"]), pick(random, &[2, 7, 100, -3, 0]));
            let magnitude = if operator == "%" { 100 } else { inner.magnitude as usize };
            Expression::count(format!("({sql} {operator} {divisor})"), magnitude)
        }
        (_, Class::Exact) => Some(arithmetic(random, scope, &inner)).filter(Expression::fits).unwrap_or(inner),
        (3 | 4, Class::Text) => inner.derived(format!("substring({sql}, 1, {})", pick(random, &[1, 2, 5, 31]))),
        (5, Class::Text) => inner.derived(format!("upper({sql})")),
        (6, Class::Text) => Expression::count(format!("length({sql})"), 1000),
        (3 | 4, Class::Temporal) => Expression::count(format!("{}({sql})", pick(random, &["month", "day"])), 31),
        (5, Class::Temporal) => Expression::count(format!("(year({sql}) - 2030)"), 10_000),
        (6, Class::Temporal) => inner.derived(format!("date_trunc('month', {sql})")),
        _ => Expression::new(condition(random, scope, depth - 1), Domain::dense(DataType::Boolean, 2)),
    }
}

fn arithmetic(random: &mut StdRng, scope: &[Expression], left: &Expression) -> Expression {
    let literal = pick(random, &[SMALL_NUMBERS, Domain::dense(DataType::Decimal { precision: 9, scale: 2 }, 12)]);
    let right = pick_where(random, scope, |other| other.class() == Class::Exact && other.scale <= 10)
        .filter(|_| random.random())
        .unwrap_or_else(|| Expression::new(literal.literal(literal.random_index(random)), literal));
    let operator = pick(random, &["+", "-", "*"]);
    let mut result = left.merged(&right, format!("({} {operator} {})", left.sql, right.sql));
    if operator == "*" {
        (result.magnitude, result.scale) =
            (left.magnitude.max(1.0) * right.magnitude.max(1.0), left.scale + right.scale);
    } else {
        result.magnitude = left.magnitude + right.magnitude;
    }
    result
}

/// Arithmetic that may overflow, or a quotient. Nothing further may be computed from it but a sum.
pub fn unbounded_value(random: &mut StdRng, scope: &[Expression]) -> Option<Expression> {
    let exact = |column: &Expression| column.class() == Class::Exact && column.scale <= 10;
    let (left, right) = (pick_where(random, scope, exact)?, pick_where(random, scope, exact)?);
    Some(match random.random_range(0..4) {
        0 => Expression::new(format!("({} / {})", left.sql, right.sql), Domain::dense(DataType::Double, 1)),
        1 => left,
        _ => arithmetic(random, scope, &left),
    })
}

/// Always in brackets.
pub fn condition(random: &mut StdRng, scope: &[Expression], depth: u32) -> String {
    if depth > 0 && random.random_ratio(2, 5) {
        let first = condition(random, scope, depth - 1);
        return match pick(random, &["AND", "AND", "OR", "OR", "OR", "NOT"]) {
            "NOT" => format!("(NOT {first})"),
            operator => format!("({first} {operator} {})", condition(random, scope, depth - 1)),
        };
    }
    let subject = value(random, scope, depth);
    format!("({})", test_of(random, &subject, scope))
}

pub fn comparison(random: &mut StdRng) -> &'static str {
    pick(random, &COMPARISONS)
}

pub fn test_of(random: &mut StdRng, subject: &Expression, scope: &[Expression]) -> String {
    let (sql, not) = (&subject.sql, pick(random, &["", "", "NOT "]));
    match (random.random_range(0..16), subject.class()) {
        (0, _) => format!("{sql} IS {}NULL", pick(random, &["", "NOT "])),
        (1 | 2, _) => {
            let length = pick(random, &[1, 2, 3, 8, 40]);
            let list: Vec<String> =
                (0..length).map(|at| if at < 3 { subject.bound(random) } else { subject.literal(random) }).collect();
            format!("{sql} {not}IN ({})", list.join(", "))
        }
        (3 | 4, _) => {
            let other = pick_where(random, scope, |other| subject.compares_with(other)).unwrap_or(subject.clone());
            format!("{sql} {} {}", comparison(random), other.sql)
        }
        (5, _) => format!("{sql} <=> {}", subject.bound(random)),
        (6..12, Class::Boolean) => format!("{not}{sql}"),
        (6 | 7, _) => {
            let mut ends = [(); 2].map(|()| subject.domain.random_index(random));
            ends.sort();
            format!("{sql} {not}BETWEEN {} AND {}", subject.domain.literal(ends[0]), subject.domain.literal(ends[1]))
        }
        (8..12, Class::Text) => format!("{sql} {not}LIKE {}", pattern(random, subject.domain)),
        (12, _) => format!("{} {} {sql}", subject.bound(random), comparison(random)),
        _ => format!("{sql} {} {}", comparison(random), subject.bound(random)),
    }
}

fn pattern(random: &mut StdRng, domain: Domain) -> String {
    let characters: Vec<char> = domain.text(domain.random_index(random)).chars().collect();
    let mut cuts = [(); 2].map(|()| random.random_range(0..=characters.len()));
    cuts.sort();
    let [head, middle, tail] = [0..cuts[0], cuts[0]..cuts[1], cuts[1]..characters.len()]
        .map(|part| characters[part].iter().collect::<String>());
    quote(&match random.random_range(0..8) {
        0 | 1 => format!("{head}{middle}%"),
        2 => format!("%{tail}"),
        3 => format!("%{middle}%"),
        4 => format!("{head}%{tail}"),
        5 => format!("%{head}%{tail}%"),
        6 => format!("{head}{}{tail}", "_".repeat(cuts[1] - cuts[0])),
        _ => format!("{head}\\\\{}%", pick(random, &["%", "_"])),
    })
}

/// An aggregate of up to `rows` rows whose result is exact and cannot overflow.
pub fn aggregate(random: &mut StdRng, scope: &[Expression], rows: usize) -> Expression {
    let argument = value(random, scope, 2);
    let sql = &argument.sql;
    match random.random_range(0..12) {
        0 => Expression::count(format!("count({sql})"), rows),
        1 | 2 => Expression::count(format!("count(DISTINCT {sql})"), rows),
        3..6 => argument.derived(format!("{}({sql})", pick(random, &["min", "max"]))),
        6 => Expression::count(format!("sum(CASE WHEN {} THEN 1 ELSE 0 END)", condition(random, scope, 1)), rows),
        choice => {
            let term = if argument.class() == Class::Exact {
                Some(argument)
            } else {
                pick_where(random, scope, |column| column.class() == Class::Exact)
            };
            let distinct = if random.random_ratio(1, 10) { "DISTINCT " } else { "" };
            let sum = term.map(|term| Expression {
                magnitude: term.magnitude * rows.max(1) as f64,
                ..term.derived(format!("sum({distinct}{})", term.sql))
            });
            sum.filter(|sum| choice > 7 && sum.fits()).unwrap_or(Expression::count("count(*)".into(), rows))
        }
    }
}

/// A sum, mean or spread, and whether its last digits depend on the order of the rows.
pub fn rounded_aggregate(random: &mut StdRng, scope: &[Expression]) -> Option<(Expression, bool)> {
    // Such numbers add up exactly even as floats, or without cancelling.
    let argument = pick_where(random, scope, |column| match column.class() {
        Class::Exact => column.magnitude < 1e11 && column.scale <= 10,
        Class::Float => column.domain.spread != Spread::Extreme,
        _ => false,
    })?;
    if argument.class() == Class::Exact && argument.magnitude < 1e6 && random.random_ratio(1, 2) {
        let function = pick(random, &["var_pop", "var_samp", "stddev_pop", "stddev_samp"]);
        // Without the addend, a spread of zero would have to match the other path's rounding noise.
        return Some((argument.derived(format!("({function}({}) + 1000)", argument.sql)), true));
    }
    let function = if argument.class() == Class::Float && random.random() { "sum" } else { "avg" };
    Some((argument.derived(format!("{function}({})", argument.sql)), argument.scale == 0))
}
