use super::*;
use crate::ProbeResult;

/// Broker 1 has just sent its last heartbeat, and its connection has closed.
fn disconnected() -> (Bench, Probe) {
    let mut bench = Bench::with_partition(&[]);
    bench.beating.remove(&1);
    bench.controller.link_closed(NodeId(1));
    bench.pass(ms(50));
    let [probe] = std::mem::take(&mut bench.probes).try_into().unwrap();
    (bench, probe)
}

/// To the tick.
fn time_until_fenced(bench: &mut Bench, id: i32) -> Duration {
    let start = bench.now;
    while !bench.is_fenced(id) && bench.now - start < ms(10_000) {
        bench.pass(TICK_INTERVAL);
    }
    bench.now - start
}

#[test]
fn a_broker_whose_port_refuses_is_fenced_once_its_heartbeat_is_overdue() {
    let (mut bench, probe) = disconnected();
    assert_eq!((probe.broker, probe.address.to_string()), (NodeId(1), "b1:9092".into()));
    bench.controller.probed(&probe, ProbeResult::Refused);
    assert_eq!(time_until_fenced(&mut bench, 1), ms(275));
    assert_eq!(bench.standing(), "2 isr=23");
}

#[test]
fn a_refusal_is_void_if_the_broker_was_heard_since_the_probe_began() {
    let (mut bench, probe) = disconnected();
    bench.wish(1, Wish::Serve);
    bench.beating.remove(&1);
    bench.controller.probed(&probe, ProbeResult::Refused);
    assert_eq!(time_until_fenced(&mut bench, 1), ms(2025));
}

#[test]
fn an_inconclusive_probe_is_repeated_and_shortens_no_session() {
    let (mut bench, probe) = disconnected();
    bench.controller.probed(&probe, ProbeResult::Inconclusive);
    assert_eq!(time_until_fenced(&mut bench, 1), ms(1975));
    assert_eq!(bench.probes, [probe]);
}

#[test]
fn a_silent_follower_is_fenced_after_its_session_and_leaves_the_isr() {
    let mut bench = Bench::with_partition(&[]);
    bench.beating.remove(&3);
    assert_eq!(time_until_fenced(&mut bench, 3), ms(2025));
    assert_eq!((bench.standing(), bench.probes), ("1 isr=12".into(), vec![]));
}

#[test]
fn a_new_controller_probes_the_unheard_and_gives_them_a_whole_session() {
    let mut bench = Bench::with_brokers(3);
    bench.beating = [3].into();
    bench.pass(ms(1500));
    bench.change_controller();
    bench.pass(TICK_INTERVAL);
    let [first, second] = std::mem::take(&mut bench.probes).try_into().unwrap();
    assert_eq!([first.broker, second.broker], [NodeId(1), NodeId(2)]);
    bench.controller.probed(&first, ProbeResult::Refused);
    assert_eq!(time_until_fenced(&mut bench, 1), ms(300));
    assert_eq!(time_until_fenced(&mut bench, 2), ms(1700));
}

#[test]
fn the_last_controllers_silence_counts_but_it_gets_a_moment_to_speak() {
    let mut bench = Bench::with_brokers(2);
    bench.beating.remove(&1);
    let since = bench.now;
    bench.pass(ms(1900));
    bench.change_controller();
    bench.controller.presume_silent(NodeId(1), since);
    bench.controller.presume_silent(NodeId(2), since);
    assert_eq!(time_until_fenced(&mut bench, 1), ms(525));
    assert!(!bench.is_fenced(2));
}

#[test]
fn a_controller_that_stood_still_listens_before_it_fences() {
    let mut bench = Bench::with_brokers(2);
    bench.beating.remove(&1);
    bench.now += ms(10_000);
    bench.tick();
    assert!(!bench.is_fenced(1) && !bench.is_fenced(2));
    assert_eq!(time_until_fenced(&mut bench, 1), ms(525));
    assert!(!bench.is_fenced(2));
}
