//! Text arguments that are compiled before use, such as regular expressions, date formats and JSON paths.

use staffa_common::Result;

use crate::bind::Call;
use crate::input::{Input, Texts};

pub struct Pattern<T> {
    index: usize,
    compile: fn(&str) -> Result<T>,
    /// Compiled once, when the call was bound.
    pub constant: Option<T>,
}

impl<T> Pattern<T> {
    pub fn new(call: &Call, index: usize, compile: fn(&str) -> Result<T>) -> Result<Self> {
        Self::with_default(call, index, "", compile)
    }

    /// `default` stands in when the call has no such argument.
    pub fn with_default(call: &Call, index: usize, default: &str, compile: fn(&str) -> Result<T>) -> Result<Self> {
        let text = if index < call.arguments.len() { call.constant_text(index) } else { Some(default.to_owned()) };
        Ok(Self { index, compile, constant: text.as_deref().map(compile).transpose()? })
    }

    pub fn read<'a>(&'a self, input: &'a Input) -> Patterns<'a, T> {
        match &self.constant {
            Some(constant) => Patterns::Constant(constant),
            None => Patterns::Varying { texts: input.texts(self.index), compile: self.compile, latest: None },
        }
    }
}

/// The patterns of one batch. One that varies is compiled again only when its text changes.
pub enum Patterns<'a, T> {
    Constant(&'a T),
    Varying { texts: Texts<'a>, compile: fn(&str) -> Result<T>, latest: Option<(&'a str, T)> },
}

impl<T> Patterns<'_, T> {
    #[inline]
    pub fn at(&mut self, row: usize) -> Result<&T> {
        match self {
            Self::Constant(constant) => Ok(constant),
            Self::Varying { texts, compile, latest } => {
                let text = texts.at(row);
                let entry = match latest.take() {
                    Some(entry) if entry.0 == text => entry,
                    _ => (text, compile(text)?),
                };
                Ok(&latest.insert(entry).1)
            }
        }
    }
}
