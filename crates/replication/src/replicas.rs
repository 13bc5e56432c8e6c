//! Keeps the broker's partitions in line with the metadata.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use klamm_config::{SharedSettings, check_topic_settings};
use klamm_metadata::request::{BrokerRef, LogReport};
use klamm_metadata::{Image, PartitionState, Topic, TopicChange};
use klamm_storage::{Log, LogDirectory, StorageError};
use klamm_types::{NodeId, PartitionId, Timestamp};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use crate::following::Following;
use crate::loading::{self, Stored};
use crate::partition::{Home, Slot};
use crate::pool::DiskPool;
use crate::proposals::Proposals;
use crate::{HostedTopic, Partition, Replica, View, configuring};

pub struct Replicas {
    node: NodeId,
    settings: SharedSettings,
    pools: Vec<Arc<DiskPool>>,
    /// The same as in `views`, for requests, which must not share a lock.
    view: ArcSwap<View>,
    views: watch::Sender<Arc<View>>,
    /// Held while the next view is made.
    reconciler: Mutex<Reconciler>,
    pub(crate) proposals: Arc<Proposals>,
}

#[derive(Default)]
struct Reconciler {
    /// Found on disk, and about to become partitions.
    stored: HashMap<PartitionId, Stored>,
    /// `None` before the start and after the close.
    following: Option<Following>,
    /// The partitions of the coming view that are new or have a new leader epoch.
    reassigned: Vec<(Arc<Partition>, Option<NodeId>)>,
}

impl Replicas {
    /// Hosts nothing until it is started.
    pub fn new(settings: SharedSettings, directories: &[Arc<LogDirectory>]) -> Arc<Self> {
        crate::reporting::declare_counters();
        let view = Arc::new(View::empty());
        Arc::new(Self {
            node: settings.current().node.id,
            settings,
            pools: directories.iter().cloned().map(DiskPool::new).collect(),
            view: ArcSwap::new(view.clone()),
            views: watch::Sender::new(view),
            reconciler: Mutex::default(),
            proposals: Arc::default(),
        })
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<View>> {
        self.views.subscribe()
    }

    /// Waits for the view that is being made, if one is.
    pub(crate) async fn settled_view(&self) -> Arc<View> {
        let _reconciler = self.reconciler.lock().await;
        self.view()
    }

    /// Recovers the logs and takes up the partitions. An older image than the one that holds this
    /// process's own registration could make it lead, truncate or delete wrongly.
    pub async fn start(
        &self,
        image: Arc<Image>,
        registered: BrokerRef,
    ) -> Result<(), StorageError> {
        assert_eq!(image.broker(self.node).map(|broker| broker.epoch), Some(registered.epoch));
        for pool in &self.pools {
            let directory = pool.directory.clone();
            pool.run(move || directory.begin_writing()).await?;
        }
        configuring::adopt(&self.settings, &self.view().image, &image);
        let stored = loading::load(&self.pools, &image, &self.settings.current()).await?;
        let following = Some(Following::new(registered, self.settings.clone(), self.watch()));
        *self.reconciler.lock().await = Reconciler { stored, following, reassigned: Vec::new() };
        self.apply(image).await;
        self.empty_trash();
        Ok(())
    }

    /// Acts on newer metadata, and then publishes it.
    pub async fn apply(&self, image: Arc<Image>) {
        let mut reconciler = self.reconciler.lock().await;
        if reconciler.following.is_none() {
            return;
        }
        let old = self.view();
        let mut view = View { image: image.clone(), ..(*old).clone() };
        if configuring::adopt(&self.settings, &old.image, &image) {
            view.configure(&self.settings.current());
        }
        let changes: Vec<_> = image.topic_changes_since(&old.image).collect();

        // Deletions come first, since a new topic may need the same folders.
        let deleted = changes.iter().filter(|change| change.new.is_none());
        let deleted: Vec<_> = deleted.filter_map(|change| view.topics.remove(&change.id)).collect();
        if !deleted.is_empty() {
            let mut deletions = Vec::new();
            for partition in deleted.iter().flat_map(|topic| topic.partitions.values()) {
                reconciler.reassigned.push((partition.clone(), None));
                deletions.push(partition.clone().delete());
            }
            join_all(deletions).await;
            self.empty_trash();
        }
        for change in &changes {
            if let Some(topic) = change.new {
                self.apply_topic(&mut reconciler, &mut view, topic, change);
            }
        }
        if !image.brokers().eq(old.image.brokers()) {
            self.review_isrs(&view);
        }

        view.published = Instant::now();
        let view = Arc::new(view);
        self.view.store(view.clone());
        self.views.send_replace(view);

        // Only now, since a fetcher finds its leader's address in the view.
        let reassigned = std::mem::take(&mut reconciler.reassigned);
        if let Some(following) = &mut reconciler.following {
            reassigned.iter().for_each(|(partition, leader)| following.assign(partition, *leader));
        }
    }

    fn apply_topic(
        &self,
        reconciler: &mut Reconciler,
        view: &mut View,
        topic: &Topic,
        change: &TopicChange<'_>,
    ) {
        let settings = self.settings.current();
        let log_settings = || settings.log_settings(&topic.settings);
        let mut hosted = view.hosted_topic(topic.id).cloned().unwrap_or_else(|| HostedTopic {
            name: topic.name.clone(),
            settings: Arc::new(log_settings()),
            traffic: Arc::default(),
            partitions: imbl::OrdMap::new(),
        });
        if change.settings_changed() {
            hosted.configure(log_settings());
            warn_of_idle_settings(topic);
        }

        let (now, lag_max) = (Instant::now(), settings.replication.lag_time_max);
        for (index, state) in change.partitions() {
            let Some(state) = state else { continue };
            if let Some(partition) = hosted.partition(index) {
                partition.update(|guarded| {
                    crate::reporting::count_isr_change(self.node, &guarded.state, state);
                    if guarded.state.leader_epoch != state.leader_epoch {
                        reconciler.reassigned.push((partition.clone(), state.leader));
                    }
                    guarded.state = state.clone();
                    if let Ok(replica) = guarded.replica() {
                        replica.apply(state.clone(), now);
                        replica.review_isr(&view.image, lag_max, now);
                    }
                });
            } else if state.replicas().contains(&self.node) {
                let id = topic.partition_id(index);
                let partition = self.host(id, &hosted, state, reconciler.stored.remove(&id));
                reconciler.reassigned.push((partition.clone(), state.leader));
                hosted.partitions.insert(index, partition);
            }
        }
        if !hosted.partitions.is_empty() {
            view.topics.insert(topic.id, Arc::new(hosted));
        }
    }

    fn host(
        &self,
        id: PartitionId,
        topic: &HostedTopic,
        state: &Arc<PartitionState>,
        stored: Option<Stored>,
    ) -> Arc<Partition> {
        // Each partition holds its pool, so this picks the directory with the fewest.
        let emptiest = || self.pools.iter().min_by_key(|pool| Arc::strong_count(pool));
        let pool = stored.as_ref().map(|stored| &stored.pool).or_else(emptiest);
        let pool = pool.expect("a broker has a log directory").clone();
        let location = pool.directory.partition(&topic.name, id.topic, id.index);
        let log = match stored {
            Some(stored) => stored.log,
            None => {
                Some(Log::unwritten(location.clone(), Replica::segment_limits(id, &topic.settings)))
            }
        };
        let slot = log.map_or(Slot::Failed, |log| {
            let settings = topic.settings.clone();
            Slot::Online(Replica::new(self.node, log, state.clone(), settings, Instant::now()))
        });
        let (proposals, traffic) = (self.proposals.clone(), topic.traffic.clone());
        let home = Home { node: self.node, location, pool, proposals, traffic };
        Partition::new(id, home, state.clone(), topic.settings.clone(), slot)
    }

    fn review_isrs(&self, view: &View) {
        let (now, lag_max) = (Instant::now(), self.settings.current().replication.lag_time_max);
        for partition in view.partitions() {
            partition.update(|guarded| {
                _ = guarded.replica().map(|replica| replica.review_isr(&view.image, lag_max, now));
            });
        }
    }

    fn empty_trash(&self) {
        for pool in self.pools.clone() {
            tokio::spawn(async move {
                let directory = pool.directory.clone();
                if let Err(error) = pool.run(move || directory.empty_trash()).await {
                    tracing::error!("cannot free the space of a deleted partition: {error}");
                }
            });
        }
    }

    /// The work that time alone makes due. Never returns.
    pub async fn maintain(&self) {
        let drop_laggards = async {
            loop {
                let lag_max = self.settings.current().replication.lag_time_max;
                sleep((lag_max / 4).max(Duration::from_millis(10))).await;
                self.review_isrs(&*self.settled_view().await);
            }
        };
        let checkpoint = async {
            loop {
                sleep(self.settings.current().node.checkpoint_interval).await;
                let seen_before = Timestamp::now() - self.settings.current().topics.producer_expiry;
                let partitions: Vec<_> = self.view().partitions().cloned().collect();
                for partition in partitions {
                    partition.maintain(seen_before).await;
                }
            }
        };
        tokio::join!(drop_laggards, checkpoint);
    }

    /// How far this broker's copies of leaderless partitions reach.
    pub fn log_reports(&self) -> Vec<(PartitionId, LogReport)> {
        let view = self.view();
        let candidates = view.image.partitions_not_led_by_preferred();
        let report = |id| view.hosted(id)?.guarded.lock().replica().ok()?.log_report();
        let leaderless = candidates.filter(|(_, state)| state.leader.is_none());
        leaderless.filter_map(|(id, _)| Some((id, report(id)?))).collect()
    }

    /// Stops every replica and makes its log durable. Unless a replica has failed, the next
    /// process will then find that `registered` stopped cleanly.
    pub async fn close(&self, registered: BrokerRef) -> Result<(), StorageError> {
        self.reconciler.lock().await.following = None;
        let partitions: Vec<_> = self.view().partitions().cloned().collect();
        for pool in &self.pools {
            let (mut checkpoints, mut is_whole) = (Vec::new(), true);
            for partition in partitions.iter().filter(|p| Arc::ptr_eq(&p.home.pool, pool)) {
                match partition.close().await {
                    Ok(checkpoint) => checkpoints.extend(checkpoint),
                    Err(_) => is_whole = false,
                }
            }
            let directory = pool.directory.clone();
            let finish = move || {
                directory.checkpoint_all(&checkpoints)?;
                if is_whole { directory.mark_clean_stop(registered.epoch) } else { Ok(()) }
            };
            pool.run(finish).await?;
        }
        Ok(())
    }
}

fn warn_of_idle_settings(topic: &Topic) {
    if !topic.name.is_internal() {
        for warning in check_topic_settings(&topic.settings).unwrap_or_default() {
            tracing::warn!("topic {}: {warning}", topic.name);
        }
    }
}
