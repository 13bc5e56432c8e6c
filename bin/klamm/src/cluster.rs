//! `klamm cluster`.

use anyhow::Result;
use clap::Subcommand;

use crate::serve::SettingSources;

#[derive(Subcommand)]
pub enum Cluster {
    /// Make this stopped controller the only voter, after the others were lost for good
    ///
    /// Changes to the metadata that this node had not received are lost. Never run it while
    /// a majority of the old voters could still come back: they would form a second cluster.
    RebuildQuorum {
        #[command(flatten)]
        sources: SettingSources,
        /// Lower min.insync.replicas to this wherever a topic or the cluster has a higher one stored
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        min_insync_replicas: Option<u16>,
    },
}

impl Cluster {
    pub fn run(self) -> Result<()> {
        let Self::RebuildQuorum { sources, min_insync_replicas } = self;
        let (settings, _) = sources.load()?;
        let rebuilt = klamm_broker::rebuild_quorum(&settings, min_insync_replicas)?;
        let dropped: Vec<_> = rebuilt.dropped_voters.iter().map(ToString::to_string).collect();
        println!(
            "Node {} is now the only voter of cluster {}, with {} topics and {} partitions.",
            settings.node.id, rebuilt.cluster, rebuilt.topics, rebuilt.partitions
        );
        println!(
            "Voters no more: {}.",
            if dropped.is_empty() { "none".into() } else { dropped.join(", ") }
        );
        Ok(())
    }
}
