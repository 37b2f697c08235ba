//! Tests that drive real `staffa` processes through their ports.

mod cancellation;
mod client;
mod cluster;
mod command_line;
mod differential;
mod durability;
mod exchanges;
mod loading;
mod node;
mod process;
mod proposals;
mod resources;
mod server;
mod sessions;
mod slt;
mod unfinished;
mod views;
