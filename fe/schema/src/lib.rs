//! DDL, SHOW, session variables and information_schema.
