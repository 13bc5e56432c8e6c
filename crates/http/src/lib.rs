//! Metrics and health probes over HTTP.
