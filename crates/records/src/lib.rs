//! A borrowed view of a Kafka record batch.
