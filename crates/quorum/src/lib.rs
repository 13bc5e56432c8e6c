//! The Raft quorum that commits the controller's decisions.
