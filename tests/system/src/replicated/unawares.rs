//! Setting up a broker that has been replaced, and does not know it.

use super::*;

/// Runs `meanwhile` without the broker, and then leaves the controller frozen in its place.
pub fn replace_unawares<T>(
    cluster: &mut Cluster,
    id: i32,
    meanwhile: impl FnOnce(&Cluster) -> T,
) -> T {
    cluster[id].freeze();
    // It finds the answer to its last question on waking, and that must be older news.
    let news = new_topic(&unique("news"), 1, &[]);
    cluster[others(id)[0]].client().create_topic(latest::<CreateTopicsRequest>(), news);
    let outcome = meanwhile(cluster);
    cluster[Cluster::CONTROLLER].freeze();
    cluster[id].thaw();
    outcome
}

/// Thaws the controller only once the broker has answered, or has written to partition 0 of `topic`.
pub fn ask_the_replaced<T: Send>(
    cluster: &mut Cluster,
    id: i32,
    topic: &str,
    ask: impl FnOnce() -> T + Send,
) -> T {
    let before = cluster[id].segments(topic, 0).unwrap();
    std::thread::scope(|scope| {
        let asking = scope.spawn(ask);
        wait_until("it answers, or asks its followers", || {
            asking.is_finished() || cluster[id].segments(topic, 0).unwrap() != before
        });
        cluster[Cluster::CONTROLLER].thaw();
        asking.join().unwrap()
    })
}
