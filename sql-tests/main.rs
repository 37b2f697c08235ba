//! Tests that drive real `staffa` processes through their ports.

mod cancellation;
mod client;
mod command_line;
mod differential;
mod durability;
mod loading;
mod node;
mod process;
mod sessions;
mod slt;
mod unfinished;
