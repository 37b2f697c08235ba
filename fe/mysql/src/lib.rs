//! The MySQL wire protocol, server side.
