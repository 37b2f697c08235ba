//! Tests that drive real `staffa` processes through their ports.

mod cancellation;
mod changes;
mod client;
mod cluster;
mod command_line;
mod differential;
mod durability;
mod exchanges;
mod http;
mod loading;
mod local_files;
mod node;
mod process;
mod proposals;
mod resources;
mod routine_load;
mod server;
mod sessions;
mod slt;
mod spills;
mod transactions;
mod unfinished;
mod views;
