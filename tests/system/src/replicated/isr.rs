//! Who is in sync, and what that lets a leader acknowledge and show.

use kafka_protocol::ResponseError::*;

use super::*;

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_write_waits_for_a_frozen_follower_until_that_is_fenced() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "before");
    cluster[3].freeze();

    let parked = ParkedWrite::send(&cluster[1], &topic, &Batch::of(["during"]));
    let mut client = cluster[1].client();
    assert_eq!(client.values(&topic, 0), ["before"]);
    assert_eq!(parked.finish(), Ok(1));
    // A broker answers an admin request only once it shows all that was decided before.
    assert_eq!(client.elect(Election::Preferred, &topic, 0), Err(ElectionNotNeeded));
    assert_eq!((client.state(&topic).isr, client.brokers()), (vec![1, 2], vec![1, 2]));

    cluster[3].thaw();
    cluster.wait_for(&topic, 1, &ALL);
    assert_logs_converge(&cluster, &topic, &ALL);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_follower_that_lags_leaves_the_isr_unfenced_and_returns_when_it_has_caught_up() {
    let never = NEVER_MS.to_string();
    let settings = [("replica.lag.time.max.ms", "1000"), ("broker.session.timeout.ms", &never)];
    let mut cluster = started(Cluster::separate(3, 1), &settings);
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "before");
    cluster[3].freeze();

    write(&cluster[1], &topic, "during");
    cluster.wait_for(&topic, 1, &[1, 2]);
    assert_eq!(cluster.client().brokers(), ALL);

    cluster[3].thaw();
    assert_eq!(cluster.wait_for(&topic, 1, &ALL).leader_epoch, 0);
    assert_serves(&cluster[3], &topic, &["before", "during"]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn below_the_minimum_nothing_is_acknowledged_by_all_or_shown() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    cluster[3].kill();
    write(&cluster[1], &topic, "committed");
    cluster[2].freeze();

    let mut client = cluster[1].client();
    let mut try_write = |value| client.try_append(&topic, 0, &Batch::of([value]));
    assert_eq!(try_write("appended"), Err(NotEnoughReplicasAfterAppend));
    assert_eq!(try_write("refused"), Err(NotEnoughReplicas));
    assert_eq!(write_to_leader_only(&cluster[1], &topic, "acks=1"), 2);
    for_a_while(|| {
        assert_eq!(client.end_offset(&topic, 0), 1);
        assert_eq!(client.values(&topic, 0), ["committed"]);
    });

    cluster[2].thaw();
    assert_serves(&cluster[1], &topic, &["committed", "appended", "acks=1"]);
    assert_eq!(write(&cluster[1], &topic, "again"), 3);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_topic_has_its_own_minimum() {
    let mut cluster = three_brokers();
    let [lenient, strict] =
        ["1", "3"].map(|minimum| cluster.topic_on(&ALL, &[("min.insync.replicas", minimum)]));
    cluster[3].kill();
    cluster.wait_for(&strict, 1, &[1, 2]);
    let refused = cluster[1].client().try_append(&strict, 0, &Batch::of(["x"]));
    assert_eq!(refused, Err(NotEnoughReplicas));

    cluster[2].kill();
    write(&cluster[1], &lenient, "alone");
    assert_serves(&cluster[1], &lenient, &["alone"]);
}
