//! The parts that views are drawn from.

pub mod frame;
pub mod listing;
pub mod table;
pub mod text;
