//! Our functions, in the form that DataFusion calls.

mod concat;
mod total;

pub use concat::GroupConcat;
pub use total::Total;
