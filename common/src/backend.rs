//! The calls that a frontend makes on a backend to change its data.
