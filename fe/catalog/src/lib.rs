//! The Raft state machine that says what exists.

pub mod ddl;
pub mod state;
