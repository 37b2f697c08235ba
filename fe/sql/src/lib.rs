//! Plans and runs queries.
//!
//! A query goes through these steps:
//!
//! 1. `bind` resolves names and types by the dialect's rules, and turns correlated subqueries into joins.
//! 2. `views` puts materialized views in place of tables.
//! 3. `optimize` has DataFusion simplify the plan and push filters and limits down. The result is a [`Template`], which
//!    serves every statement that differs only in the literals of `WHERE`.
//! 4. `small` runs a template that reads few rows. For any other, `place` orders joins by cost and moves all that it
//!    can into pipelines. Stock operators run the rest.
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
mod formulas;
mod functions;
mod literals;
mod mapping;
mod optimize;
mod place;
mod planned;
mod sizes;
mod small;
mod tables;
mod template;
mod views;

pub use changes::{Target, select_values};
pub use context::QueryContext;
pub use engine::Engine;
pub use literals::{Literal, take_literals};
pub use mapping::computations;
pub use planned::Planned;
pub use small::Attempt;
pub use template::{Instance, Template};
