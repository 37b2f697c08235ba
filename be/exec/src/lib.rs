//! Runs the hot part of a query in pipelines.
//!
//! A [`Program`] is a tree of operators that does not depend on the data. Each run compiles it, one pipeline at a
//! time, against what is then known: the range of every integer column, whether it has NULLs, and its dictionaries.
//! Those facts choose the kernels: 64-bit maths where it cannot overflow, arrays in place of hash tables.
//!
//! Threads take morsels from a pipeline's source. A morsel goes through every operator, in batches that stay in
//! cache, and ends in a sink. Stock DataFusion evaluates any expression that has no kernel here.
//!
//! On a cluster each backend runs the same program over its own buckets, and exchanges move rows between them.

mod aggregate;
mod arrays;
mod buckets;
mod call;
mod cluster;
mod compile;
mod execution;
mod explain;
mod expr;
mod join;
mod keys;
mod memory;
mod node;
mod packing;
mod pipeline;
pub mod plan;
mod portable;
mod recent;
mod relation;
mod scan;
mod scatter;
mod simd;
mod sort;
mod spill;
mod top;
mod turns;
mod vector;
mod window;
mod workers;

pub use aggregate::sum_overflow;
pub use arrays::{known_type, scalar_of, sql_type};
pub use call::{Recipe, recipe_of, scalar_call};
pub use cluster::{Failure, Fragment, Fragments, Inquiry, run_fragments};
pub use execution::{
    Backends, Data, Execution, Held, Share, TableSnapshot, cancelled, from_datafusion, to_datafusion, wait,
};
pub use explain::{Profile, describe_expr};
pub use memory::MemoryBudget;
pub use node::{PipelineExec, blocking_stream, operator_stream};
pub use plan::Program;
pub use scan::{Answer, Question, Reach, read_plainly, unpack_row_address, upper_bound};
pub use turns::Membership;
pub use workers::thread_count;
