//! Tests of the catalog.

mod cluster;
mod commits;
mod conformance;
mod definitions;
mod durability;
mod failover;
mod fixtures;
mod members;
mod ownership;
mod service;
