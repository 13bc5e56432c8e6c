//! Starts brokers and speaks the Kafka protocol to them, for tests.
