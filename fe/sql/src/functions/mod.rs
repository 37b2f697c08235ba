//! Our functions, in the form that DataFusion calls.

mod concat;
mod discrete;
mod sketches;
mod total;

pub use concat::GroupConcat;
pub use discrete::DiscretePercentile;
pub use sketches::{Reading, SketchAggregate};
pub use total::Total;
