//! The load and sql commands.
