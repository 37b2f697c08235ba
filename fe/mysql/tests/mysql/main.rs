//! The protocol over real sockets, against a mock session: once through a driver, once byte by byte.

mod commands;
mod fuzz;
mod lifetime;
mod login;
mod mock;
mod packets;
mod prepared;
mod raw;
mod results;
