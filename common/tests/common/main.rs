//! Tests of the shared types.

mod bits;
mod cast;
mod sketch;
mod text;
