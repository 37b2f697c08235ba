//! Plans and runs queries.
//!
//! A query goes through three steps:
//!
//! 1. `bind` resolves names and types by the dialect's rules, and turns correlated subqueries into joins.
//! 2. `optimize` has DataFusion simplify the plan and push filters and limits down.
//! 3. `place` orders joins by cost and moves all that it can into pipelines. Stock operators run the rest.
//!
//! On a cluster, `dispatch` then chooses replicas for each run, and puts in the exchanges that they need.

pub mod advisor;
mod bind;
mod cache;
mod changes;
mod context;
mod dispatch;
mod engine;
mod explain;
mod functions;
mod optimize;
mod place;
mod planned;
mod tables;

pub use changes::Target;
pub use context::QueryContext;
pub use engine::Engine;
pub use planned::Planned;
