//! The names and labels of the series. Dashboards depend on them.

use klamm_http::Family;

macro_rules! families {
    ($($constant:ident = $name:literal $labels:expr, $help:literal;)*) => {$(
        pub const $constant: Family<{ <[&str]>::len(&$labels) }> =
            Family { name: $name, labels: $labels, help: $help };
    )*};
}

const OF_PARTITION: [&str; 2] = ["topic", "partition"];
const OF_SUBSCRIPTION: [&str; 2] = ["consumergroup", "topic"];
const OF_POSITION: [&str; 3] = ["consumergroup", "topic", "partition"];

families! {
    BROKERS = "kafka_brokers" [], "Brokers that are not fenced.";
    BROKER_INFO = "kafka_broker_info" ["id", "address"], "1 for each broker that is not fenced.";
    PARTITIONS = "kafka_topic_partitions" ["topic"], "Partitions of the topic.";

    END = "kafka_topic_partition_current_offset" OF_PARTITION, "The high watermark.";
    START = "kafka_topic_partition_oldest_offset" OF_PARTITION, "The start of the log.";
    LEADER = "kafka_topic_partition_leader" OF_PARTITION, "The leader's id, or -1.";
    PREFERRED = "kafka_topic_partition_leader_is_preferred" OF_PARTITION,
        "1 while the preferred replica leads.";
    REPLICAS = "kafka_topic_partition_replicas" OF_PARTITION, "Replicas that are assigned.";
    IN_SYNC = "kafka_topic_partition_in_sync_replica" OF_PARTITION, "Replicas that are in sync.";
    UNDER_REPLICATED = "kafka_topic_partition_under_replicated_partition" OF_PARTITION,
        "1 while a replica is out of sync.";

    MEMBERS = "kafka_consumergroup_members" ["consumergroup"], "Members of the group.";
    COMMITTED = "kafka_consumergroup_current_offset" OF_POSITION, "The committed offset, or -1.";
    COMMITTED_SUM = "kafka_consumergroup_current_offset_sum" OF_SUBSCRIPTION,
        "The committed offsets of all partitions together.";
    LAG = "kafka_consumergroup_lag" OF_POSITION,
        "Offsets from the committed one to the high watermark, or -1 without a commit.";
    LAG_SUM = "kafka_consumergroup_lag_sum" OF_SUBSCRIPTION, "The lag of all partitions together.";
    LAG_SECONDS = "kafka_consumergroup_lag_seconds" OF_POSITION,
        "The age of the first record that the group has not consumed, or 0 without one.";

    OMITTED = "klamm_exporter_series_omitted" [], "Series left out of this page to bound its size.";
    UNANSWERED = "klamm_exporter_lookups_failed" [],
        "Lags, and partitions of __consumer_offsets, that this page could not find out about.";
}
