//! A group's settings, and the list of everything that has settings.

use super::*;

const CLIENT_METRICS: i8 = 16;
const SESSION: &str = "consumer.session.timeout.ms";
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";

fn list(client: &mut Client, version: i16, kinds: &[i8]) -> Outcome<Vec<(i8, String)>> {
    let request = ListConfigResourcesRequest::default().with_resource_types(kinds.into());
    let reply = client.call(version, &request);
    let resources = reply.config_resources.iter();
    let named = resources.map(|found| (found.resource_type, found.resource_name.to_string()));
    outcome(reply.error_code).map(|()| named.collect())
}

#[track_caller]
fn wait_for_listing(client: &mut Client, group: &str, is_listed: bool) {
    wait_until("the list of groups follows", || {
        list(client, 1, &[GROUP]).unwrap().contains(&(GROUP, group.into())) == is_listed
    });
}

#[test]
fn a_groups_own_heartbeat_interval_reaches_its_members() {
    let mut broker = Broker::new();
    broker.set("group.consumer.min.heartbeat.interval.ms", "10");
    broker.start();
    let client = &mut broker.client();
    let mut member = Consumer::alone(&broker, &client.topic(1));
    assert_eq!(client.edit(GROUP, &member.group, &[Set(HEARTBEAT, "37")]), Ok(()));
    wait_until("it is asked for the new interval", || {
        let request = member.bare_request();
        let reply = member.client.call(latest::<ConsumerGroupHeartbeatRequest>(), &request);
        reply.heartbeat_interval_ms == 37
    });
}

#[test]
fn a_group_that_never_existed_has_settings_over_the_brokers() {
    let (mut client, group) = (shared().client(), unique("group"));
    assert_eq!(client.edit(GROUP, &group, &[Set(SESSION, "50000")]), Ok(()));
    wait_for_own(&mut client, GROUP, &group, &["consumer.session.timeout.ms=50000"]);
    let request = request(GROUP, &group, None).with_include_synonyms(true);
    for version in versions::<DescribeConfigsRequest>() {
        let result = client.call(version, &request).results.remove(0);
        assert_eq!((outcome(result.error_code), result.resource_type), (Ok(()), GROUP));
        assert_eq!(value_and_source(&result, SESSION), ("50000", FROM_GROUP));
        assert_eq!(value_and_source(&result, HEARTBEAT), ("5000", FROM_DEFAULT));
        let session = result.configs.iter().find(|key| key.name.as_str() == SESSION).unwrap();
        let synonyms = session.synonyms.iter();
        assert_eq!(
            synonyms.map(|s| (s.name.as_str(), s.value.as_deref(), s.source)).collect::<Vec<_>>(),
            [
                (SESSION, Some("50000"), FROM_GROUP),
                ("group.consumer.session.timeout.ms", Some("45000"), FROM_DEFAULT)
            ]
        );
    }
}

#[test]
fn alter_replaces_all_of_a_groups_settings_and_the_last_deletion_unlists_it() {
    let (mut client, group) = (shared().client(), unique("group"));
    client.edit(GROUP, &group, &[Set(SESSION, "50000")]).unwrap();
    let reply = client.ask(&replace_request(GROUP, &group, &[(HEARTBEAT, "6000")]));
    assert_eq!(outcome(reply.responses[0].error_code), Ok(()));
    wait_for_own(&mut client, GROUP, &group, &["consumer.heartbeat.interval.ms=6000"]);
    wait_for_listing(&mut client, &group, true);

    client.edit(GROUP, &group, &[Delete(HEARTBEAT)]).unwrap();
    wait_for_own(&mut client, GROUP, &group, &[]);
    wait_for_listing(&mut client, &group, false);
}

#[test]
fn a_wrong_edit_or_a_rehearsal_changes_nothing() {
    let (mut client, group) = (shared().client(), unique("group"));
    for edits in [
        &[Set(SESSION, "44999")][..],
        &[Set(SESSION, "60001")],
        &[Set(HEARTBEAT, "4999")],
        &[Set(HEARTBEAT, "soon")],
        &[Append(SESSION, "50000")],
        &[Set(SESSION, "50000"), Set(HEARTBEAT, "15001")],
        &[Set(SESSION, "50000"), Set("no.such.key", "1")],
    ] {
        assert_eq!(client.edit(GROUP, &group, edits), Err(InvalidConfig), "{edits:?}");
    }
    let rehearsal = edit_request(GROUP, &group, &[Set(SESSION, "50000")]).with_validate_only(true);
    assert_eq!(outcome(client.ask(&rehearsal).responses[0].error_code), Ok(()));
    client.edit(GROUP, &group, &[Set(HEARTBEAT, "6000")]).unwrap();
    wait_for_own(&mut client, GROUP, &group, &["consumer.heartbeat.interval.ms=6000"]);
}

#[test]
fn the_empty_name_is_no_group() {
    let mut client = shared().client();
    assert_eq!(client.edit(GROUP, "", &[Set(SESSION, "50000")]), Err(InvalidRequest));
    let described = client.ask(&request(GROUP, "", None)).results.remove(0);
    assert_eq!(outcome(described.error_code), Err(InvalidRequest));
}

#[test]
fn a_groups_settings_obey_the_brokers_limits_and_survive_a_crash() {
    let mut broker = Broker::new();
    broker.set("group.consumer.min.session.timeout.ms", 1000).start();
    let mut client = broker.client();
    assert_eq!(client.edit(GROUP, "quick", &[Set(SESSION, "5000")]), Err(InvalidConfig));
    assert_eq!(client.edit(GROUP, "quick", &[Set(SESSION, "5001")]), Ok(()));
    broker.kill();
    broker.start();
    wait_for_own(&mut broker.client(), GROUP, "quick", &["consumer.session.timeout.ms=5001"]);
}

#[test]
pub fn every_version_lists_the_resources_of_the_types_that_it_can_ask_for() {
    let (mut client, group) = (shared().client(), unique("group"));
    let topic = client.topic(1);
    client.edit(GROUP, &group, &[Set(SESSION, "50000")]).unwrap();
    wait_for_listing(&mut client, &group, true);
    let broker = Broker::ID.to_string();
    let ours = [(GROUP, group), (TOPIC, topic.name), (BROKER, broker.clone()), (LOGGER, broker)];

    assert_eq!(list(&mut client, 0, &[]), Ok(vec![]));
    for version in versions_from::<ListConfigResourcesRequest>(1) {
        let all = list(&mut client, version, &[]).unwrap();
        for resource @ (kind, _) in &ours {
            assert!(all.contains(resource), "{resource:?}");
            let some = list(&mut client, version, &[*kind, *kind, CLIENT_METRICS]).unwrap();
            assert_eq!(some.iter().filter(|&listed| listed == resource).count(), 1);
            assert!(some.iter().all(|(listed, _)| listed == kind), "{some:?}");
        }
        assert_eq!(list(&mut client, version, &[TOPIC, 3]), Err(UnsupportedVersion));
    }
}
