//! Membership and health: how a node finds its cluster, and how the leader keeps track of it.
//!
//! The leader sends each member a heartbeat every second. A node that has just started, or that hears none, searches
//! for the leader and announces itself. That one step serves a first join, a restart, a change of address and a
//! change of leader, and it is where a removed node learns that it is no longer wanted.

mod admission;
mod directory;
mod identity;
mod liveness;
mod member;
mod messages;
mod retry;
mod search;
mod seeds;

pub use admission::is_loopback;
pub use identity::{Identity, IdentityFile, Role};
pub use member::Member;
pub use seeds::find_cluster;
