//! A backend's side of the calls between nodes.
