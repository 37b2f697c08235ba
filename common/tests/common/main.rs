//! Tests of the shared types.

mod cast;
mod sketch;
mod text;
