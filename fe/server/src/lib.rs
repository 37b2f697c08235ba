//! Sessions, and the assembly of a node from its parts.

mod assignment;
mod node;
mod processes;
mod session;
mod writes;

pub use node::{Node, NodeOptions, STACK_BYTES};
