//! Tests of one node's storage, through the calls that a frontend makes.

mod damage;
mod faulty;
mod node;
mod sorting;
