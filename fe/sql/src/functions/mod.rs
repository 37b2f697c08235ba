//! Our functions, in the form that DataFusion calls.

mod concat;
mod scalar;
mod total;

pub use concat::ordered_distinct_concat;
pub use scalar::scalar_call;
pub use total::Total;
