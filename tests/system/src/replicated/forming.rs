//! How nodes come to be a cluster, and who is kept out.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;

use super::*;

fn cluster_id(broker: &Broker) -> String {
    broker.client().ask(&metadata_request(&[])).cluster_id.expect("a cluster id").to_string()
}

/// Checks that the brokers are one cluster, and that each takes a record for all of them.
#[track_caller]
fn assert_formed(cluster: &Cluster, voters: &[i32]) {
    assert_eq!(cluster.quorum().voter_ids(), voters);
    for id in ALL {
        assert_eq!(cluster_id(&cluster[id]), cluster_id(&cluster[1]));
        let [second, third] = others(id);
        let topic = cluster.topic_on(&[id, second, third], &[]);
        write(&cluster[id], &topic, "it works");
        assert_logs_converge(cluster, &topic, &ALL);
    }
}

/// Starts the nodes 1 and 2, and checks that they wait for node 3 and say so.
#[track_caller]
fn assert_two_wait_for_the_third(cluster: &mut Cluster) {
    cluster[1].spawn();
    cluster[2].spawn();
    let missing = cluster[3].controller_address().to_string();
    for node in cluster.nodes_up() {
        let says_so = |line: &str| line.contains("wait") && line.contains(&missing);
        wait_until("the node says for whom it waits", || node.log().lines().any(says_so));
    }
    for_a_while(|| cluster.nodes_up().for_each(|node| assert_eq!(node.readiness(), 503)));
    assert_eq!(cluster[1].get("/healthz").status, 200);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn combined_nodes_form_a_cluster_once_every_voter_is_there() {
    let mut cluster = Cluster::combined();
    assert_two_wait_for_the_third(&mut cluster);
    cluster.start();
    assert_formed(&cluster, &ALL);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn combined_nodes_form_a_cluster_once_every_bootstrap_server_is_there() {
    let mut cluster = Cluster::combined();
    assert_two_wait_for_the_third(cluster.use_bootstrap_servers());
    cluster.start();
    assert_formed(&cluster, &ALL);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn brokers_wait_for_separate_controllers_that_they_know_by_address() {
    let mut cluster = Cluster::separate(3, 3);
    cluster.use_bootstrap_servers();
    cluster[1].spawn();
    let controller = cluster[Cluster::CONTROLLER].controller_address().to_string();
    wait_until("the broker says for whom it waits", || cluster[1].log().contains(&controller));
    assert_eq!(cluster[1].readiness(), 503);
    cluster.start();
    assert_formed(&cluster, &[101, 102, 103]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn any_broker_takes_admin_requests_whichever_controller_is_active() {
    let mut cluster = started(Cluster::separate(3, 3), &[]);
    let administer = |broker: &Broker| {
        let (mut client, name) = (broker.client(), unique("topic"));
        let created =
            client.create_topic(latest::<CreateTopicsRequest>(), new_topic(&name, 1, &[]));
        assert_eq!(outcome(created.error_code), Ok(()), "{:?}", created.error_message);
        let more = CreatePartitionsTopic::default().with_name(text(&name)).with_count(2);
        let request = CreatePartitionsRequest::default().with_timeout_ms(NEVER_MS);
        let grown = client.ask(&request.with_topics(vec![more.with_assignments(None)]));
        assert_eq!(outcome(grown.results[0].error_code), Ok(()));
        assert_eq!(client.partitions(&name).map(|all| all.len()), Ok(2));
        client.delete(&Topic { name, id: created.topic_id, partitions: 2 });
        assert!(ALL.contains(&client.ask(&metadata_request(&[])).controller_id.0));
    };
    cluster.brokers_up().for_each(administer);

    let active = cluster.quorum().leader;
    cluster[active].kill();
    cluster.brokers_up().for_each(administer);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_cluster_that_was_stopped_comes_back_with_a_majority() {
    let mut cluster = three_combined_nodes();
    let (id, topic) = (cluster_id(&cluster[1]), cluster.topic_on(&ALL, &[]));
    write(&cluster[1], &topic, "before");
    ALL.into_iter().for_each(|id| cluster[id].kill());

    cluster[2].spawn();
    cluster[3].start();
    cluster[2].wait_until_serving();
    assert_eq!(cluster_id(&cluster[3]), id);
    cluster.start();
    let states = cluster.wait_for_all(&topic.name, "all are in sync", |state| state.isr == ALL);
    assert_serves(&cluster[states[0].leader.unwrap()], &topic, &["before"]);
}

/// A stopped node that has been a cluster of its own, and that cluster's topic with one record.
fn node_of_another_cluster(id: i32) -> (Broker, Topic) {
    let mut stranger = Broker::with_id(id);
    stranger.start();
    let topic = stranger.client().topic(1);
    write(&stranger, &topic, "from elsewhere");
    stranger.stop();
    (stranger, topic)
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_broker_of_another_cluster_is_refused_and_keeps_its_data() {
    let cluster = three_combined_nodes();
    let (mut stranger, topic) = node_of_another_cluster(4);
    let own_file = stranger.properties();
    cluster.invite(&mut stranger);
    assert!(stranger.fail_to_start().contains(&cluster_id(&cluster[1])));
    assert_eq!(cluster.client().brokers(), ALL);

    stranger.use_file(own_file).start();
    assert_serves(&stranger, &topic, &["from elsewhere"]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_voter_with_the_disk_of_another_cluster_is_refused_and_keeps_its_data() {
    let mut cluster = three_combined_nodes();
    let (mut stranger, topic) = node_of_another_cluster(3);
    let voters = cluster.quorum().voters;
    cluster[3].stop();
    let printed = cluster[3].set("log.dirs", stranger.data_dir().display()).fail_to_start();
    assert!(printed.contains("cluster"));
    assert_eq!(cluster.quorum().voters, voters);
    cluster.wait_for_brokers(&[1, 2]);

    stranger.start();
    assert_serves(&stranger, &topic, &["from elsewhere"]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_second_process_with_the_id_of_a_live_broker_is_refused() {
    let cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    let before = cluster.client().state(&topic);
    let mut double = Broker::with_id(1);
    cluster.invite(&mut double);
    // It keeps trying for some sessions, in case the other has just died.
    double.set("broker.session.timeout.ms", 500);
    assert!(double.fail_to_start().contains("node 1"));
    assert_eq!(cluster.client().state(&topic), before);
    write(&cluster[1], &topic, "still here");
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_second_process_with_the_id_of_a_live_voter_does_not_take_its_seat() {
    let cluster = three_combined_nodes();
    let voters = cluster.quorum().voters;
    let mut double = Broker::with_id(3);
    double.set("controller.quorum.voters", cluster.voters()).set("broker.session.timeout.ms", 500);
    assert!(double.fail_to_start().contains("node 3"));
    assert_eq!(cluster.quorum().voters, voters);
    assert_formed(&cluster, &ALL);
}
