//! Plans and runs queries.
