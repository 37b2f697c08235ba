//! Tests of one node's storage, through the calls that a frontend makes.

mod copies;
mod damage;
mod disks;
mod faulty;
mod node;
mod sorting;
