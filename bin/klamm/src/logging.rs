//! Logs go to standard error.

use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

const FILTER_VARIABLE: &str = "KLAMM_LOG";
/// Our dependencies log routine events, such as a peer that is down, as errors.
const DEFAULT_FILTER: &str = "klamm=info";

pub fn start() -> Result<()> {
    let filter = std::env::var(FILTER_VARIABLE).unwrap_or_else(|_| DEFAULT_FILTER.into());
    let filter: Targets =
        filter.parse().with_context(|| format!("{FILTER_VARIABLE}={filter:?}"))?;
    let lines = fmt::layer().with_writer(stderr).with_ansi(stderr().is_terminal());
    // A log that cannot be written is no reason to stop serving.
    let lines = lines.with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(filter).init();

    // A panic is a broken invariant, after which a broker must not go on acknowledging writes.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    Ok(())
}
