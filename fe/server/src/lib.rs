//! Sessions, and the assembly of a node from its parts.

// The futures of a statement nest deeply, from the session down to a call between nodes.
#![recursion_limit = "256"]

mod admission;
mod assignment;
mod folder;
mod frontend;
mod ingestion;
mod local_file;
mod node;
mod options;
mod ports;
mod processes;
mod recovery;
mod repeated_inserts;
mod session;
mod settings;
mod system;
mod transaction;
mod views;
mod writes;

pub use node::Node;
pub use options::NodeOptions;
pub use ports::Addresses;
pub use recovery::recover;
pub use staffa_cluster::Role;
pub use staffa_rpc::{Security, Tls};
