//! Tests of the write path, on the real catalog and storage over a file system in memory.

mod background;
mod cluster;
mod damage;
mod frontends;
mod key_models;
mod loads;
mod model;
mod moves;
mod new_tables;
mod nodes;
mod oracle;
mod partitions;
mod placement;
mod policy;
mod recovery;
mod repair;
mod replicas;
mod tables;
