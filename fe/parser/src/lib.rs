//! Parses the StarRocks and Doris dialects.
