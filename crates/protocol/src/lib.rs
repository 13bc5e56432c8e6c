//! Frames, guarded decoding and messages of the Kafka protocol.
