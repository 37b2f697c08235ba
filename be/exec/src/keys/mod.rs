//! Group and join keys. Every key, text included, becomes a few 64-bit words, so there is one kind of hash table.

mod encoder;
mod interner;
mod table;

pub use encoder::{KeyEncoder, Purpose, Words};
pub use table::{KeyTable, hash_keys};
