//! Membership, health and placement.
