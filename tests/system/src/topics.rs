//! The life of a topic.

pub mod create;
pub mod delete;
pub mod describe;
pub mod grow;
