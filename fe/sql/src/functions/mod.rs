//! Our functions, in the form that DataFusion calls.

mod concat;
mod scalar;
mod total;

pub use concat::GroupConcat;
pub use scalar::scalar_call;
pub use total::Total;
