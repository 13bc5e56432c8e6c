//! The part of a node's life that only a broker has: registering, serving and taking its leave.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use klamm_metadata::request::{BrokerRef, Register, Wish};
use klamm_metadata::{Image, Registration};
use klamm_types::IncarnationId;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{Ending, Node};
use crate::listeners::Bound;
use crate::membership::{self, Membership};
use crate::stall::yield_while_stalled;

/// Covers an election of the controller. Without a quorum there is nobody to hand over to.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);
/// Clients that are still sending here learn the new leaders from their replies meanwhile.
const REDIRECT_PERIOD: Duration = Duration::from_millis(200);
const FENCE_TIMEOUT: Duration = Duration::from_millis(500);
const CONNECTIONS_TIMEOUT: Duration = Duration::from_secs(3);

impl Node {
    pub(super) async fn run_broker(
        &self,
        listeners: Vec<Bound>,
        connections_max: usize,
        mut ending: Ending<'_>,
    ) -> Result<()> {
        let (broker, image) = tokio::select! {
            ended = &mut ending => return ended,
            registered = self.register(&listeners) => registered?,
            never = self.follow_settings() => match never {},
        };
        let replicas = self.replicas.clone();
        let started = self.data.spawn(async move { replicas.start(image, broker).await });
        started.await?.context("cannot open the logs")?;
        self.api.refresh().await;

        let (settings, quorum) = (self.settings.clone(), self.quorum.clone());
        let membership = Arc::new(Membership::new(broker, settings, quorum, self.replicas.clone()));
        let _duties = self.spawn_duties(&membership);
        let mut heartbeats = AbortOnDropHandle::new(tokio::spawn({
            let membership = membership.clone();
            async move { membership.send_heartbeats().await }
        }));
        let (close, connections) = (CancellationToken::new(), TaskTracker::new());
        let serving = async {
            // Until then, a lone broker would tell its clients that the cluster has none.
            let _ = self.replicas.watch().wait_for(|view| view.image().is_active(broker.id)).await;
            let share = connections_max / listeners.len().max(1);
            for bound in listeners {
                connections.spawn_on(self.serve(bound, share, close.clone()), &self.data);
            }
            tracing::info!("node {} is ready", broker.id);
            yield_while_stalled(&self.directories.logs, &membership, &self.quorum, &self.settings)
                .await;
        };
        let outcome = tokio::select! {
            ended = ending => ended,
            ended = &mut heartbeats => ended?,
            () = serving => Ok(()),
        };

        let takes_leave = outcome.is_ok() && !heartbeats.is_finished();
        if takes_leave {
            self.hand_over(&membership).await;
        }
        close.cancel();
        connections.close();
        let _ = timeout(CONNECTIONS_TIMEOUT, connections.wait()).await;
        if takes_leave {
            membership.obtain(Wish::Stop, FENCE_TIMEOUT).await;
        }
        let replicas = self.replicas.clone();
        let closed = self.data.spawn(async move { replicas.close(broker).await }).await?;
        outcome.and(closed.context("cannot make the logs durable"))
    }

    /// Gives the registration, and an image that holds it.
    async fn register(&self, listeners: &[Bound]) -> Result<(BrokerRef, Arc<Image>)> {
        let settings = self.settings.current();
        let registration = Registration {
            id: settings.node.id,
            incarnation: IncarnationId::random(),
            endpoints: listeners.iter().map(|bound| bound.advertised.clone()).collect(),
            peer_listener: settings.network.inter_broker_listener.clone(),
            rack: settings.node.rack.clone(),
            directories: self.directories.logs.iter().map(|log| log.identity().directory).collect(),
            features: settings.node.features.clone(),
        };
        let cluster = self.directories.cluster().or_else(|| settings.node.cluster_id.clone());
        let directories = self.directories.clone();
        let has_partitions = spawn_blocking(move || directories.has_partitions()).await?;
        let clean_stop = self.directories.clean_stop();
        let request = Register { registration, cluster, clean_stop, has_partitions };
        let broker = membership::register(&self.quorum, &self.settings, request).await?;
        self.quorum.note_registered();

        let epoch_in = |image: &Image| image.last_registration(broker.id).map(|known| known.epoch);
        let image = self.join_cluster(|image| epoch_in(image) >= Some(broker.epoch)).await?;
        if epoch_in(&image) != Some(broker.epoch) {
            bail!("another process has registered as node {}", broker.id);
        }
        if image.broker(broker.id).is_none() {
            bail!("an operator has taken node {} out of the cluster", broker.id);
        }
        Ok((broker, image))
    }

    /// The broker's standing work on the data runtime. It ends when the result is dropped.
    fn spawn_duties(&self, membership: &Arc<Membership>) -> [AbortOnDropHandle<()>; 6] {
        let (groups, transactions) = (self.groups.clone(), self.transactions.clone());
        let membership = membership.clone();
        let (replicas, maintained) = (self.replicas.clone(), self.replicas.clone());
        let mut images = self.quorum.images();
        let follow_metadata = async move {
            images.mark_changed();
            while images.changed().await.is_ok() {
                let image = images.borrow_and_update().clone();
                replicas.apply(image).await;
            }
        };
        let report = async move {
            tokio::join!(
                membership.send_isr_proposals(),
                membership.send_fitness_reports(),
                membership.send_purge_requests(),
                membership.send_log_reports(),
                membership.send_usage_reports()
            );
        };
        [
            follow_metadata.boxed(),
            report.boxed(),
            async move { maintained.maintain().await }.boxed(),
            async move { groups.run().await }.boxed(),
            async move { transactions.run().await }.boxed(),
            self.api.clone().keep_history().boxed(),
        ]
        .map(|duty| AbortOnDropHandle::new(self.data.spawn(duty)))
    }

    async fn hand_over(&self, membership: &Membership) {
        tracing::info!("stopping");
        self.quorum.hand_over().await;
        let view = self.replicas.view();
        let is_other = |id| id != membership.broker.id && view.image().is_active(id);
        if !view.image().brokers().any(|broker| is_other(broker.id())) {
            return;
        }
        if membership.obtain(Wish::Yield, HAND_OVER_TIMEOUT).await {
            sleep(REDIRECT_PERIOD).await;
        } else {
            tracing::warn!("stopping without handing over partitions: no controller answers");
        }
    }
}
