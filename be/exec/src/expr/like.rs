//! Narrows `LIKE` to the dictionary entries that hold the pattern's longest literal, in one pass over all their bytes.

use datafusion::physical_expr::expressions::{Column, LikeExpr};
use memchr::memmem::Finder;
use staffa_common::Value;
use staffa_segment::Dictionary;

use super::constant_of;
use crate::plan::Expr;

pub struct Contains {
    finder: Finder<'static>,
    /// The answer for an entry that is no candidate.
    pub negated: bool,
}

impl Contains {
    pub fn of(expr: &Expr) -> Option<Self> {
        let like =
            expr.downcast_ref::<LikeExpr>().filter(|like| like.expr().is::<Column>() && !like.case_insensitive())?;
        let (_, Value::Bytes(pattern)) = constant_of(like.pattern())? else { return None };
        // Cutting at escapes too only shortens the literal, which every match still holds.
        let literal = pattern.split(|byte| b"%_\\".contains(byte)).max_by_key(|literal| literal.len())?;
        let is_worthwhile = pattern.starts_with(b"%") && literal.len() >= 3;
        is_worthwhile.then(|| Self { finder: Finder::new(literal).into_owned(), negated: like.negated() })
    }

    /// The codes of the entries in which the literal starts.
    pub fn candidates(&self, dictionary: &Dictionary) -> Option<Vec<u32>> {
        let (bytes, ends) = dictionary.contiguous()?;
        let mut codes = Vec::new();
        let (mut offset, mut code) = (0, 0);
        while let Some(found) = self.finder.find(&bytes[offset..]) {
            let start = (offset + found) as u32;
            code += ends[code..].iter().take_while(|&&end| end <= start).count();
            codes.push(code as u32);
            offset = ends[code] as usize;
        }
        Some(codes)
    }
}
