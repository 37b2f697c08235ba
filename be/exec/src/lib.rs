//! Pipelines: scan, filter, join, aggregate and sort.
