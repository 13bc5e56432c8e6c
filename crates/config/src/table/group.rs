//! The keys of a group. Each takes its default from a broker key.

use super::broker;
use crate::key::Key;

keys! {
    SESSION = Key::inheriting("consumer.session.timeout.ms", broker::CONSUMER_SESSION);
    HEARTBEAT = Key::inheriting("consumer.heartbeat.interval.ms", broker::CONSUMER_HEARTBEAT);
}
