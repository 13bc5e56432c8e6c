//! Wires a node together, starts it and stops it.

mod console;
mod descriptors;
mod directories;
mod exporter;
mod heap;
mod listeners;
mod membership;
mod node;
mod observed;
mod paths;
mod process;
mod rehearsal;
mod restore;
mod runtimes;
mod stall;
mod stopping;

use std::pin::Pin;

use anyhow::{Result, ensure};
use klamm_config::{Settings, Warning};
use klamm_quorum::Rebuilt;
use klamm_security::Keyring;

use crate::descriptors::Descriptors;
use crate::directories::Directories;
use crate::listeners::Listeners;
use crate::node::Node;
pub use crate::rehearsal::Rehearsal;
pub use crate::restore::{Restored, restore};
pub use crate::stopping::StopSignals;

/// Resolves when the node should stop, as it does on a signal.
pub type Stop = Pin<Box<dyn Future<Output = ()>>>;

/// Runs a node until SIGTERM, SIGINT or `stop`. An error is one line for the operator.
pub fn run(settings: Settings, warnings: &[Warning], stop: Stop) -> Result<()> {
    heap::limit_arenas();
    // What commonly fails comes first, so that its error is all that is printed.
    let keyring = Keyring::load(&settings.security)?;
    let listeners = Listeners::bind(&settings)?;
    let descriptors = Descriptors::share_out();
    let directories = Directories::open(&settings, descriptors)?;

    let (data, control) = (runtimes::data()?, runtimes::control()?);
    let outcome = control.block_on(async {
        let signals = StopSignals::listen()?;
        let node =
            Node::open(settings, keyring, directories, &listeners, data.handle().clone()).await?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        node.run(listeners, descriptors, signals, stop).await
    });
    // All that must be durable is by now, and a thread may be stuck in a stalled disk.
    data.shutdown_background();
    control.shutdown_background();
    outcome
}

/// Makes a stopped controller the only voter of its cluster.
pub fn rebuild_quorum(settings: &Settings, min_isr: Option<u16>) -> Result<Rebuilt> {
    let path = &settings.node.metadata_dir;
    ensure!(path.is_dir(), "there is no data directory {path:?}; give the node's own settings");
    directories::check_not_run_by_root_for_another(settings)?;
    let directories = Directories::open(settings, Descriptors::share_out())?;
    let rebuilt = klamm_quorum::rebuild(&directories.metadata, settings, min_isr)?;
    if settings.node.roles.broker && directories.clean_stop().is_none() {
        tracing::warn!(
            "this broker did not stop cleanly, so it may lack records and will not lead by itself; \
             once it runs, use kafka-leader-election --election-type unclean --all-topic-partitions"
        );
    }
    Ok(rebuilt)
}
