//! A backend's side of the calls between nodes: it stages rows, copies files from its peers and scrubs its disks.
//!
//! A backend holds no catalog. Every call names the files or the manifest that it is about.

pub mod calls;
mod fill;
mod handlers;
mod pace;
mod scrub;
mod strays;

pub use handlers::serve;
pub use staffa_storage::DiskUsage;
