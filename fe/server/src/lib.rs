//! Sessions, and the assembly of a node.
