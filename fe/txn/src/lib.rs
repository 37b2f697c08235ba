//! Commits writes and schedules flush, compaction and file removal.
