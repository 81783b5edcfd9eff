//! Components: what is asked for, what that renders to, and what a plan does about it.

pub mod ledger;
pub mod owner;
pub mod part;
pub mod release;
pub mod set;
pub mod spec;
pub mod work;
