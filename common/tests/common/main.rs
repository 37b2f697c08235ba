//! Tests of the shared types.

mod cast;
mod text;
