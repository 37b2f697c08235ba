//! Shards, the write log, key models, flush and compaction.
