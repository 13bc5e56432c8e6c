//! Random clients and faults, after each of which the live state must equal a replay of the log.

use std::time::Duration;

use fastrand::Rng;

use super::story::Stage;
use crate::group::GroupState;
use crate::runtime::Machine;

fn random_command(random: &mut Rng) -> String {
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let (client, topic) = (pick(&["a", "b", "c", "d"]), pick(&["t", "u"]));
    let instance = if client >= "c" { pick(&["instance=i", "instance=j"]) } else { "" };
    let id = pick(&["", "", "", "id="]);
    let offer = pick(&["", "", "protocols=sticky,range", "protocols=sticky", "metadata=m"]);
    let (modern, rebalance) = (pick(&["", "modern"]), pick(&["30s", "30s", "5s", "0s"]));
    let (partition, retention) = (pick(&["0", "1", "2"]), pick(&["", "", "retention=9s"]));
    match random.u32(..100) {
        0..25 => format!("join {client} {instance} {id} {offer} {modern} rebalance={rebalance}"),
        25..50 => format!("sync {client} assign=a,b,c"),
        50..55 => format!("heartbeat {client}"),
        55..60 => format!("leave {client}"),
        60..70 => format!("commit {client} {topic}:{partition}={} {retention}", random.u8(..)),
        70..75 => format!("commit admin {topic}:{partition}={}", random.u8(..)),
        75..88 => format!("advance {}s", random.u8(1..8)),
        88..90 => format!("create {topic}"),
        90..91 => format!("delete {topic}"),
        91..93 => format!("limit {}", random.u8(1..6)),
        93..98 => "refuse-next-write".into(),
        _ => "fail-over".into(),
    }
}

/// Returns whether the group was stable.
fn check(stage: &Stage, context: &str) -> bool {
    let (live, replayed) = (&stage.bench.shard, stage.bench.replayed());
    let [live_offsets, replayed_offsets] = [live, &replayed]
        .map(|shard| shard.groups.get("g").map(|group| group.offsets.clone()).unwrap_or_default());
    assert_eq!(live_offsets, replayed_offsets, "{context}");

    // A rebalance under way is not in the log, and nor is a group that only has ids pending.
    let (live, replayed) = (live.describe("g"), replayed.describe("g"));
    let state = live.as_ref().map(|group| group.state);
    match state {
        Some(GroupState::PreparingRebalance | GroupState::CompletingRebalance) => {}
        Some(GroupState::Empty) if replayed.is_none() => {}
        _ => assert_eq!(live, replayed, "{context}"),
    }
    state == Some(GroupState::Stable)
}

#[test]
fn live_state_equals_a_replay() {
    let mut stable_checks = 0;
    for seed in 0..200 {
        let (mut random, mut stage) = (Rng::with_seed(seed), Stage::new());
        for index in 0..150 {
            let command = random_command(&mut random);
            stage.run(&command);
            stable_checks +=
                usize::from(check(&stage, &format!("seed {seed}, {index}: {command}")));
        }

        // Once the clients fall silent, every request is answered and only expiry has a timer.
        stage.bench.advance(Duration::from_secs(3600));
        stage.run("describe");
        check(&stage, &format!("seed {seed}"));
        assert_eq!(
            (stage.waiting(), stage.bench.shard.next_deadline()),
            (0, stage.bench.shard.expiry.deadline),
            "seed {seed}"
        );
        let groups = stage.bench.shard.list();
        assert!(groups.iter().all(|group| group.state == GroupState::Empty), "seed {seed}");
    }
    assert!(stable_checks > 1000, "the workload seldom forms a group: {stable_checks}");
}
