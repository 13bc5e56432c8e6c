//! A restart makes a partition forget nothing about its producers. Kafka keeps only the last batch
//! of each, and forgets a producer that leaves its timestamps unset.

use klamm_harness::*;

use crate::restarts::resume;

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn all_five_batches_that_may_be_in_flight_are_deduplicated_after_a_restart() {
    let mut broker = Broker::started();
    let mut client = broker.client();
    let (topic, producer) = (client.topic(1), client.producer());
    // A client may leave timestamps unset, which must not make its producer look long idle.
    let batch = |sequence| Batch::new([Record::new("x").at(-1)]).sent_by(producer, sequence);
    let write_five = |client: &mut Client| {
        for sequence in 0..5 {
            assert_eq!(client.append(&topic, 0, &batch(sequence)), i64::from(sequence));
        }
        assert_eq!(client.end_offset(&topic, 0), 5);
    };
    write_five(&mut client);
    for end in [Broker::kill, Broker::stop, Broker::kill] {
        end(&mut broker);
        write_five(&mut resume(&mut broker, &topic));
    }
}
