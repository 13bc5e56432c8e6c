use super::*;

// What Kafka 4.4's own classes write for the records below, in each version.
const OFFSET_KEY: &str = "000100016700017400000007";
const OFFSET_VALUES: [&str; 5] = [
    "0000000000000000002a00016d00000000000003e8",
    "0001000000000000002a00016d00000000000003e800000000000007d0",
    "0002000000000000002a00016d00000000000003e8",
    "0003000000000000002a0000000300016d00000000000003e8",
    "0004000000000000002a00000003026d00000000000003e801001000000000000000000000000000000009",
];
const GROUP_KEY: &str = "0002000167";
const GROUP_VALUES: [&str; 5] = [
    "00000008636f6e73756d657200000005000572616e67650001610000000100016100016300022f68\
     000027100000000101000000020203",
    "00010008636f6e73756d657200000005000572616e67650001610000000100016100016300022f68\
     0000ea60000027100000000101000000020203",
    "00020008636f6e73756d657200000005000572616e676500016100000000000003e800000001000161\
     00016300022f680000ea60000027100000000101000000020203",
    "00030008636f6e73756d657200000005000572616e676500016100000000000003e800000001000161\
     00016900016300022f680000ea60000027100000000101000000020203",
    "000409636f6e73756d6572000000050672616e6765026100000000000003e802026102690263032f68\
     0000ea600000271002010302030000",
];

fn offset(version: usize) -> GroupRecord {
    let key = OffsetKey { group: "g".into(), partition: ("t".parse().unwrap(), PartitionIndex(7)) };
    let leader_epoch = (version >= 3).then_some(LeaderEpoch(3));
    let committed = Committed {
        position: Position { offset: Offset(42), leader_epoch, metadata: "m".into() },
        committed_at: Timestamp(1000),
        expires_at: (version == 1).then_some(Timestamp(2000)),
        topic_id: (version == 4).then_some(TopicId(9u128.to_be_bytes())),
    };
    GroupRecord::Offset(key, Some(committed))
}

fn group(version: usize) -> GroupRecord {
    let member = StoredMember {
        identity: Identity {
            member_id: "a".into(),
            instance_id: (version >= 3).then(|| "i".into()),
        },
        client_id: "c".into(),
        client_host: "/h".into(),
        rebalance_timeout: Duration::from_secs(if version >= 1 { 60 } else { 10 }),
        session_timeout: Duration::from_secs(10),
        metadata: [1].into(),
        assignment: [2, 3].into(),
    };
    let stored = StoredGroup {
        protocol_type: "consumer".into(),
        generation: 5,
        protocol: Some("range".into()),
        leader: Some("a".into()),
        stored_at: (version >= 2).then_some(Timestamp(1000)),
        members: vec![member],
    };
    GroupRecord::Classic("g".into(), Some(Arc::new(stored)))
}

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn samples() -> impl Iterator<Item = (Vec<u8>, Vec<u8>, GroupRecord)> {
    (0..5).flat_map(|version| {
        [
            (bytes(OFFSET_KEY), bytes(OFFSET_VALUES[version]), offset(version)),
            (bytes(GROUP_KEY), bytes(GROUP_VALUES[version]), group(version)),
        ]
    })
}

#[test]
fn every_version_of_kafka_is_read() {
    for (key, value, record) in samples() {
        assert_eq!(GroupRecord::decode(&key, Some(&value)), Ok(record));
    }
}

#[test]
fn what_kafka_writes_is_written() {
    for (record, key, value) in [
        (offset(4), OFFSET_KEY, OFFSET_VALUES[4]),
        (offset(1), OFFSET_KEY, OFFSET_VALUES[1]),
        (group(3), GROUP_KEY, GROUP_VALUES[3]),
    ] {
        assert_eq!((record.key(), record.value()), (bytes(key), Some(bytes(value))));
    }
}

#[test]
fn unknown_types_and_versions_are_refused() {
    assert_eq!(GroupRecord::decode(&[0, 99], None), Err(RecordError::UnknownType(99)));
    let decoded = GroupRecord::decode(&bytes(GROUP_KEY), Some(&[0, 5]));
    assert_eq!(decoded, Err(RecordError::UnknownVersion(5)));
}

#[test]
fn a_cut_record_is_refused() {
    for (key, value, _) in samples() {
        assert!((0..key.len()).all(|end| GroupRecord::decode(&key[..end], None).is_err()));
        assert!(
            (0..value.len()).all(|end| GroupRecord::decode(&key, Some(&value[..end])).is_err())
        );
    }
}

#[test]
fn a_damaged_record_is_refused_or_can_be_written_again() {
    for (key, value, _) in samples() {
        for (at, byte) in (0..value.len()).flat_map(|at| [0, 1, 0x7f, 0x80, 0xff].map(|b| (at, b)))
        {
            let mut damaged = value.clone();
            damaged[at] = byte;
            if let Ok(record) = GroupRecord::decode(&key, Some(&damaged)) {
                assert_eq!(
                    GroupRecord::decode(&record.key(), record.value().as_deref()),
                    Ok(record)
                );
            }
        }
    }
}
