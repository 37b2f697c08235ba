//! What every node shares: ids, types, schemas, errors, messages, and the file system and clock seams.

pub mod allowance;
pub mod backend;
pub mod background;
pub mod bits;
pub mod byte_view;
pub mod cast;
pub mod clock;
pub mod error;
pub mod formula;
pub mod fs;
pub mod ids;
pub mod loads;
pub mod manifest;
pub mod partition;
pub mod password;
mod prefetch;
pub mod rows;
pub mod schema;
pub mod session;
pub mod sketch;
pub mod text;
pub mod time_zone;
pub mod types;
pub mod value;
pub mod view;

pub use error::{Error, ErrorKind, Result};
pub use prefetch::prefetch;
pub use types::DataType;
pub use value::Value;
