//! The partitions that a reader follows, and which of them are worth a look.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use klamm_protocol::messages::FetchRequest;
use klamm_replication::{Bounds, FetchPosition, Partition, Watcher};
use klamm_types::{LeaderEpoch, Offset, TopicId, TopicName};

/// Slots of dropped partitions are kept until they outnumber the others by this many.
const DROPPED_SLACK: usize = 16;

/// A topic as the reader names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum TopicKey {
    Name(Arc<str>),
    Id(TopicId),
}

pub(super) struct Slot {
    pub topic: TopicKey,
    pub index: i32,
    /// `None` once the reader has dropped the partition. The slot stays for a while, because its
    /// subscription may still stand.
    pub wanted: Option<Wanted>,
    /// The one that `is_subscribed` is about.
    pub replica: Weak<Partition>,
    /// What the reader was last told.
    pub reported: Option<Bounds>,
    pub is_subscribed: bool,
    is_active: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub position: FetchPosition,
    pub bytes_max: usize,
}

/// Invariant: each wanted slot is active or subscribed, so a fetch visits only the active ones.
#[derive(Default)]
pub(super) struct Interest {
    pub slots: Vec<Slot>,
    pub watcher: Arc<Watcher>,
    numbers: HashMap<(TopicKey, i32), usize>,
    /// Slot numbers, in the order in which they get a share of the reply.
    active: Vec<usize>,
    wanted_count: usize,
    /// Such a name may be of any length, so no session keeps it.
    pub has_illegal_name: bool,
}

impl Interest {
    pub fn is_empty(&self) -> bool {
        self.wanted_count == 0
    }

    /// A full request has nothing to forget.
    pub fn update(&mut self, request: &FetchRequest, by_id: bool, is_full: bool) {
        let key = |name: &str, id: TopicId| {
            if by_id { TopicKey::Id(id) } else { TopicKey::Name(name.into()) }
        };
        for topic in &request.topics {
            let topic_key = key(&topic.topic, topic.topic_id.into());
            self.has_illegal_name |= !by_id && topic.topic.parse::<TopicName>().is_err();
            for asked in &topic.partitions {
                let position = FetchPosition {
                    offset: Offset(asked.fetch_offset),
                    leader_epoch: LeaderEpoch::from_wire(asked.current_leader_epoch),
                    last_epoch: LeaderEpoch::from_wire(asked.last_fetched_epoch),
                    start: Offset::from_wire(asked.log_start_offset),
                };
                let bytes_max = asked.partition_max_bytes.try_into().unwrap_or(0);
                self.want(&topic_key, asked.partition, Wanted { position, bytes_max });
            }
        }
        for topic in request.forgotten_topics_data.iter().filter(|_| !is_full) {
            let topic_key = key(&topic.topic, topic.topic_id.into());
            for &index in &topic.partitions {
                if let Some(&number) = self.numbers.get(&(topic_key.clone(), index)) {
                    let slot = &mut self.slots[number];
                    self.wanted_count -= usize::from(slot.wanted.take().is_some());
                    slot.reported = None;
                }
            }
        }
        if self.slots.len() > 2 * self.wanted_count + DROPPED_SLACK {
            self.shed_dropped();
        }
    }

    /// Numbers the wanted slots afresh. Subscriptions under the old numbers end with the old
    /// watcher, so every slot is due another look. Those that were waiting for one stay first.
    fn shed_dropped(&mut self) {
        let fresh = Self { has_illegal_name: self.has_illegal_name, ..Self::default() };
        let Self { slots, active, .. } = std::mem::replace(self, fresh);
        let idle = slots.iter().filter(|slot| !slot.is_active);
        for slot in active.iter().map(|&number| &slots[number]).chain(idle) {
            if let Some(wanted) = slot.wanted {
                self.want(&slot.topic, slot.index, wanted).reported = slot.reported;
            }
        }
    }

    fn want(&mut self, topic: &TopicKey, index: i32, wanted: Wanted) -> &mut Slot {
        let number = *self.numbers.entry((topic.clone(), index)).or_insert(self.slots.len());
        if number == self.slots.len() {
            self.slots.push(Slot {
                topic: topic.clone(),
                index,
                wanted: None,
                replica: Weak::new(),
                reported: None,
                is_subscribed: false,
                is_active: false,
            });
        }
        self.wanted_count += usize::from(self.slots[number].wanted.replace(wanted).is_none());
        self.activate(number);
        &mut self.slots[number]
    }

    pub fn activate(&mut self, number: usize) {
        if !std::mem::replace(&mut self.slots[number].is_active, true) {
            self.active.push(number);
        }
    }

    /// The slots to look at now. They count as idle until they are activated again.
    pub fn take_active(&mut self) -> Vec<usize> {
        for token in self.watcher.take_changed() {
            self.slots[token].is_subscribed = false;
            self.activate(token);
        }
        self.active.iter().for_each(|&number| self.slots[number].is_active = false);
        std::mem::take(&mut self.active)
    }
}
