//! Turns CSV, JSON and Parquet into typed rows.
