use klamm_metadata::Scope;

use super::*;
use crate::settings::{GROUP_ID_BYTES_MAX, GROUPS_MAX};

const MIN_ISR: &str = "min.insync.replicas";
const CLUSTER: Owner = Owner::Brokers(Scope::Cluster);

fn topic() -> Owner {
    Owner::Topic("events".into())
}

fn set(value: &str) -> Edit {
    Edit::Set(value.into())
}

impl Bench {
    fn edit(&mut self, owner: Owner, key: &str, edit: Edit) -> Outcome<()> {
        let alteration =
            Alteration { owner, replaces_all: false, edits: [(key.into(), edit)].into() };
        self.ask(AlterSettings { alterations: vec![alteration], validate_only: false }).remove(0)
    }
}

#[test]
fn eligible_replicas_stay_so_until_the_isr_reaches_the_new_minimum() {
    let mut bench = Bench::with_partition(&[]);
    bench.alter(&[], &[3]);
    bench.edit(CLUSTER, MIN_ISR, set("3")).unwrap();
    assert_eq!(bench.standing(), "1 isr=12", "3 has missed commits");
    bench.alter(&[], &[2]);
    bench.edit(topic(), MIN_ISR, set("2")).unwrap();
    assert_eq!((bench.state().min_isr, &*bench.standing()), (2, "1 isr=1 eligible=2"));
    bench.edit(topic(), MIN_ISR, set("1")).unwrap();
    assert_eq!((bench.state().min_isr, &*bench.standing()), (1, "1 isr=1"));
    bench.edit(topic(), MIN_ISR, Edit::Delete).unwrap();
    assert_eq!((bench.state().min_isr, &*bench.standing()), (3, "1 isr=1"));
}

#[test]
fn the_clusters_minimum_holds_for_new_topics_and_under_a_controller_with_its_own() {
    let mut bench = Bench::with_partition(&[]);
    bench.edit(CLUSTER, MIN_ISR, set("1")).unwrap();
    bench.settings = Settings::from_pairs(&[(MIN_ISR, "3")]).unwrap();
    bench.change_controller();
    bench.create("later", counts(1, 3)).unwrap();
    let minimums = |bench: &Bench| -> Vec<_> {
        bench.image().partitions().map(|(_, state)| state.min_isr).collect()
    };
    assert_eq!(minimums(&bench), [1, 1]);
    bench.edit(CLUSTER, MIN_ISR, Edit::Delete).unwrap();
    assert_eq!(minimums(&bench), [3, 3]);
}

#[test]
fn appending_to_an_inherited_list_starts_from_what_is_inherited() {
    let mut bench = Bench::with_partition(&[]);
    bench.edit(CLUSTER, "log.cleanup.policy", set("compact")).unwrap();
    bench.edit(topic(), "cleanup.policy", Edit::Append("compact".into())).unwrap();
    assert_eq!(bench.image().topic(PARTITION.topic).unwrap().settings["cleanup.policy"], "compact");
}

#[test]
fn what_changes_nothing_or_is_too_long_writes_no_record() {
    let mut bench = Bench::with_partition(&[("segment.ms", "5")]);
    let before = bench.image().revision();
    bench.edit(topic(), "segment.ms", set("5")).unwrap();
    bench.edit(CLUSTER, "log.roll.ms", Edit::Delete).unwrap();
    let padded = set(&format!("5{}", " ".repeat(40_000)));
    assert_eq!(reason(bench.edit(topic(), "segment.ms", padded)), Reason::InvalidSetting);
    assert_eq!(bench.image().revision(), before);
}

#[test]
fn only_so_many_groups_have_settings() {
    const KEY: &str = "consumer.session.timeout.ms";
    let mut bench = Bench::with_partition(&[]);
    let group = |number: usize| Owner::Group(number.to_string());
    let overlong = Owner::Group("g".repeat(GROUP_ID_BYTES_MAX + 1));
    assert_eq!(reason(bench.edit(overlong, KEY, set("50000"))), Reason::InvalidRequest);

    let alterations = (0..=GROUPS_MAX).map(|number| {
        let edits = [(KEY.into(), set("50000"))].into();
        Alteration { owner: group(number), replaces_all: false, edits }
    });
    let mut outcomes =
        bench.ask(AlterSettings { alterations: alterations.collect(), validate_only: false });
    assert_eq!(reason(outcomes.pop().unwrap()), Reason::InvalidRequest);
    assert_eq!(bench.image().groups_with_settings().len(), GROUPS_MAX);

    bench.edit(group(0), KEY, set("55000")).unwrap();
    bench.edit(group(0), KEY, Edit::Delete).unwrap();
    bench.edit(group(GROUPS_MAX), KEY, set("50000")).unwrap();
}
