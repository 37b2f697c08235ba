//! Tests of the write path, on the real catalog and storage over a file system in memory.

mod background;
mod cluster;
mod damage;
mod key_models;
mod loads;
mod model;
mod new_tables;
mod nodes;
mod oracle;
mod partitions;
mod policy;
mod replicas;
mod tables;
