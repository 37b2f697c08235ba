//! Tests of the catalog.

mod commits;
mod conformance;
mod definitions;
mod durability;
mod fixtures;
mod service;
