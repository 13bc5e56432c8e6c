//! The dispatch table, and one thin handler file for each family of APIs.
//!
//! A handler translates a request, calls the crate that owns the matter, and shapes the reply.

mod call;
mod codes;
mod control;
mod handlers;
mod meters;
mod outcomes;
mod service;
mod table;

pub use service::{Api, BrokerServices, ListenerService};
