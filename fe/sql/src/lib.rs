//! Plans and runs queries.
//!
//! A query goes through five steps:
//!
//! 1. `lower` resolves tables and rewrites the tree so that every operator is a call with no type yet.
//! 2. DataFusion resolves columns and scopes, and builds a logical plan.
//! 3. `typing` gives every call its type and kernel by the dialect's rules, and turns correlated subqueries into joins.
//! 4. DataFusion's optimizer simplifies the plan and pushes filters down.
//! 5. `place` orders joins by cost and moves all that it can into pipelines. Stock operators run the rest.

mod cache;
mod changes;
mod context;
mod engine;
mod explain;
mod functions;
mod lineage;
mod lower;
mod place;
mod planned;
mod tables;
mod typing;
mod unbound;

pub use changes::Target;
pub use context::QueryContext;
pub use engine::Engine;
pub use planned::Planned;
