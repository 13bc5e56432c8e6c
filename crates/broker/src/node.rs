//! A node's life, from its open directories to its clean stop.

mod broker;

use std::convert::Infallible;
use std::future::pending;
use std::pin::{Pin, pin};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use klamm_api::{Api, BrokerServices};
use klamm_client::Dialer;
use klamm_config::{Settings, SharedSettings};
use klamm_coordinator::GroupCoordinator;
use klamm_coordinator::transaction::TransactionCoordinator;
use klamm_http::{Metrics, Root};
use klamm_metadata::Image;
use klamm_net::{Limits, Listener};
use klamm_quorum::Quorum;
use klamm_replication::{Replicas, adopt_settings};
use klamm_security::{Audit, Keyring};
use klamm_types::{ListenerName, Timestamp};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::console;
use crate::descriptors::Descriptors;
use crate::directories::Directories;
use crate::exporter::Exporter;
use crate::listeners::{Bound, Listeners, addresses};
use crate::observed::Observer;
use crate::process::Process;
use crate::stopping::StopSignals;

/// Resolves when the node is to stop: `Ok` if it was asked to, and otherwise with the fault.
type Ending<'a> = Pin<&'a mut dyn Future<Output = Result<()>>>;

pub(crate) struct Node {
    settings: SharedSettings,
    directories: Directories,
    data: Handle,
    metrics: Metrics,
    audit: Arc<Audit>,
    quorum: Quorum,
    replicas: Arc<Replicas>,
    groups: Arc<GroupCoordinator>,
    transactions: Arc<TransactionCoordinator>,
    api: Arc<Api>,
}

impl Node {
    pub async fn open(
        settings: Settings,
        keyring: Keyring,
        directories: Directories,
        listeners: &Listeners,
        data: Handle,
    ) -> Result<Self> {
        let (settings, metrics) = (SharedSettings::new(settings), Metrics::install());
        let current = settings.current();
        let audit = Arc::new(Audit::open(current.security.audit_log.as_deref())?);
        let dialer = |listener: &ListenerName| {
            let keys = keyring.of(listener);
            Dialer::new(keys.tls, keys.supplicant)
        };
        let to_controllers =
            current.network.controller_listeners.first().map(dialer).unwrap_or_default();
        let to_brokers = dialer(&current.network.inter_broker_listener);
        let address = listeners.controller.first().map(|bound| bound.advertised.address.clone());
        let quorum =
            Quorum::start(settings.clone(), directories.metadata.clone(), address, to_controllers)
                .await?;
        let replicas = Replicas::new(settings.clone(), &directories.logs, to_brokers);
        let groups = Arc::new(GroupCoordinator::new(settings.clone(), replicas.clone()));
        let transactions = Arc::new(TransactionCoordinator::new(
            settings.clone(),
            replicas.clone(),
            groups.clone(),
        ));
        let api = Api::new(BrokerServices {
            settings: settings.clone(),
            keyring,
            audit: audit.clone(),
            quorum: quorum.clone(),
            replicas: replicas.clone(),
            groups: groups.clone(),
            transactions: transactions.clone(),
        });
        Ok(Self {
            settings,
            directories,
            data,
            metrics,
            audit,
            quorum,
            replicas,
            groups,
            transactions,
            api,
        })
    }

    pub async fn run(
        self,
        listeners: Listeners,
        descriptors: Descriptors,
        signals: StopSignals,
        stop: crate::Stop,
    ) -> Result<()> {
        let Listeners { broker, controller, http } = listeners;
        self.data.spawn(self.metrics.clone().keep_up());
        tokio::spawn(self.api.clone().keep_up());
        if !controller.is_empty() {
            tokio::spawn(self.api.clone().catch_up());
        }
        http.into_iter().try_for_each(|listener| self.serve_http(listener, descriptors.http))?;
        let for_ever = CancellationToken::new();
        let peers_each = descriptors.peers / controller.len().max(1);
        for bound in controller {
            tokio::spawn(self.serve(bound, peers_each, for_ever.clone()));
        }

        let signalled = signals.stop_then_exit();
        let ending = pin!(async {
            tokio::select! {
                () = signalled.cancelled() => Ok(()),
                () = stop => Ok(()),
                fault = self.quorum.failed() => Err(anyhow!(fault)),
            }
        });
        let outcome = if self.settings.current().node.roles.broker {
            self.run_broker(broker, descriptors.clients, ending).await
        } else {
            tokio::select! {
                outcome = self.run_controller(ending) => outcome,
                never = self.follow_settings() => match never {},
            }
        };
        self.quorum.stop().await;
        self.audit.close();
        outcome.inspect(|()| tracing::info!("stopped"))
    }

    async fn run_controller(&self, mut ending: Ending<'_>) -> Result<()> {
        tokio::select! {
            ended = &mut ending => return ended,
            joined = self.join_cluster(|_| true) => joined?,
        };
        ending.await?;
        self.quorum.hand_over().await;
        Ok(())
    }

    /// For a node without replicas, which otherwise do this. It may take a store that was named at
    /// run time to reach the controllers at all, so the image on the disk counts too.
    async fn follow_settings(&self) -> Infallible {
        let (mut images, mut old) = (self.quorum.images(), None);
        loop {
            let image = images.borrow_and_update().clone();
            adopt_settings(&self.settings, old.as_deref(), &image);
            old = Some(image);
            if images.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    /// Waits for an image that `is_recent`, and ties the directories to its cluster.
    async fn join_cluster(&self, is_recent: impl Fn(&Image) -> bool) -> Result<Arc<Image>> {
        let mut images = self.quorum.images();
        let is_usable = |image: &Arc<Image>| image.cluster().is_some() && is_recent(image);
        let image = images.wait_for(is_usable).await.context("the quorum has stopped")?.clone();
        let (directories, cluster) = (self.directories.clone(), image.cluster().cloned());
        spawn_blocking(move || {
            cluster.iter().try_for_each(|cluster| directories.join(&cluster.id))
        })
        .await??;
        Ok(image)
    }

    fn serve(
        &self,
        bound: Bound,
        connections_max: usize,
        stop: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        bound.announce();
        let idle_timeout = self.settings.current().network.idle_timeout;
        let limits = Limits { connections_max, idle_timeout, sendfile: true };
        let service = self.api.service(bound.advertised.listener.clone());
        async move {
            if let Err(error) = bound.listener.serve(service, limits, stop).await {
                tracing::error!("cannot serve {}: {error}", bound.advertised);
            }
        }
    }

    fn serve_http(&self, listener: Listener, connections_max: usize) -> Result<()> {
        let settings = self.settings.current();
        let root = console::root(&settings, &listener, &self.api, &self.data);
        let pages = match (&root, &settings.console.listener) {
            (Root::Console(site), Some(name)) => {
                let url = console::url(&settings, &listener, site);
                format!(
                    "/metrics, /healthz, /readyz, and the console at {url} for the listener {name}"
                )
            }
            _ => "/metrics, /healthz and /readyz".into(),
        };
        tracing::info!("HTTP listens on {}: {pages}", addresses(&listener));
        let observer = Arc::new(Observer {
            settings: self.settings.clone(),
            quorum: self.quorum.clone(),
            replicas: self.replicas.clone(),
            api: self.api.clone(),
            exporter: Exporter {
                replicas: self.replicas.clone(),
                groups: self.groups.clone(),
                data: self.data.clone(),
            },
            process: Process { started: Timestamp::now() },
            has_caught_up: false.into(),
        });
        for socket in listener.into_tokio()? {
            let (observer, metrics) = (observer.clone(), self.metrics.clone());
            tokio::spawn(klamm_http::serve(
                socket,
                connections_max,
                observer,
                metrics,
                console::hosts(&settings),
                root.clone(),
            ));
        }
        Ok(())
    }
}
