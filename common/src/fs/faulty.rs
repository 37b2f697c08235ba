//! An in-memory file system that fails on demand and forgets what was not synced.

pub struct FaultyFileSystem;
