//! Parses one JSON object with simd-json.
//!
//! The parser's tape holds numbers as 64-bit integers and floats, which would bend decimals and LARGEINT. So only
//! keys and strings come from the tape. Every other value is the text between two of the parser's token offsets.

use std::ops::Range;

use serde::de::IgnoredAny;
use simd_json::{Buffers, ErrorType, Node, StaticNode, Tape};
use staffa_common::{Error, ErrorKind, Result};

use crate::MAX_NESTING;
use crate::cells::CellKind;

pub(super) struct Member<'a> {
    pub key: &'a str,
    pub kind: CellKind,
    /// Where the value stands in the object's text.
    pub written: Range<usize>,
    /// The value, if it is a string.
    pub string: &'a str,
}

pub(super) struct ObjectParser {
    /// The parser unescapes strings in place, so it gets a copy.
    copy: Vec<u8>,
    buffers: Buffers,
    tape: Vec<Node<'static>>,
}

impl ObjectParser {
    pub fn new() -> Self {
        Self { copy: Vec::new(), buffers: Buffers::with_max_depth(0, MAX_NESTING), tape: Vec::new() }
    }

    /// Calls `visit` with each member. Text that is no object is a `BadValue`.
    pub fn parse(&mut self, text: &[u8], mut visit: impl FnMut(Member) -> Result<()>) -> Result<()> {
        text.clone_into(&mut self.copy);
        let mut outcome = self.parse_copy(text, &mut visit);
        if outcome
            .as_ref()
            .is_err_and(|error| matches!(error.error(), ErrorType::InvalidNumber | ErrorType::InvalidExponent))
        {
            self.blank_numbers(text);
            outcome = self.parse_copy(text, &mut visit);
        }
        outcome.unwrap_or_else(|error| {
            let message = match error.error() {
                ErrorType::DepthLimitExceeded => format!("values nest over {MAX_NESTING} deep"),
                ErrorType::InvalidUtf8 => "the text is not valid UTF-8".to_owned(),
                _ => format!("invalid JSON near byte {}", error.index() + 1),
            };
            Err(Error::new(ErrorKind::BadValue, message))
        })
    }

    fn parse_copy(&mut self, text: &[u8], visit: impl FnMut(Member) -> Result<()>) -> simd_json::Result<Result<()>> {
        let mut tape = Tape(std::mem::take(&mut self.tape)).reset();
        let outcome = simd_json::fill_tape(&mut self.copy, &mut self.buffers, &mut tape)
            .map(|()| visit_members(text, &tape.0, self.buffers.structural_indexes(), visit));
        self.tape = tape.reset().0;
        outcome
    }

    /// Makes a copy in which every valid number is 0, since the parser refuses those that pass 64 bits.
    fn blank_numbers(&mut self, text: &[u8]) {
        text.clone_into(&mut self.copy);
        for tokens in self.buffers.structural_indexes().windows(2) {
            let token = &mut self.copy[tokens[0] as usize..tokens[1] as usize];
            if matches!(token[0], b'-' | b'0'..=b'9') && serde_json::from_slice::<IgnoredAny>(token).is_ok() {
                token.fill(b' ');
                token[0] = b'0';
            }
        }
    }
}

/// `tokens` holds the offset of every value, bracket, colon and comma of `text`, which is valid JSON.
fn visit_members(
    text: &[u8],
    tape: &[Node],
    tokens: &[u32],
    mut visit: impl FnMut(Member) -> Result<()>,
) -> Result<()> {
    let Node::Object { len: members, .. } = tape[0] else {
        return Err(Error::new(ErrorKind::BadValue, "expected an object"));
    };
    let (mut node, mut token) = (1, 0);
    for _ in 0..members {
        let Node::String(key) = tape[node] else { unreachable!("an object's members start with their keys") };
        let (kind, string, nested_nodes) = match tape[node + 1] {
            Node::String(string) => (CellKind::Quoted, string, 0),
            Node::Static(StaticNode::Null) => (CellKind::Null, "", 0),
            Node::Static(_) => (CellKind::Json, "", 0),
            Node::Object { count, .. } | Node::Array { count, .. } => (CellKind::Json, "", count),
        };
        node += 2 + nested_nodes;
        // Past the brace or comma, the key and the colon.
        token += 3;
        let start = tokens[token] as usize;
        let mut depth = 0usize;
        loop {
            match text[tokens[token] as usize] {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            token += 1;
            if depth == 0 {
                break;
            }
        }
        let length = text[start..tokens[token] as usize].trim_ascii_end().len();
        visit(Member { key, kind, written: start..start + length, string })?;
    }
    Ok(())
}
