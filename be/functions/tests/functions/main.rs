//! Tests of the scalar functions. Most are tables of calls and results, which `cases` runs.

mod batches;
mod cases;
mod dates;
mod numbers;
mod strings;
mod types;
