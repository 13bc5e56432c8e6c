use klamm_storage::SequenceError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("too few replicas are in sync")]
    TooFewReplicas,
    /// The records may still be committed later.
    #[error("too few replicas stayed in sync")]
    TooFewReplicasAfterAppend,
    /// The records may still be committed later.
    #[error("the records were not replicated in time")]
    TimedOut,
    #[error("the batch is larger than a segment")]
    LargerThanSegment,
    #[error("the partition's disk is full")]
    DiskFull,
    #[error(transparent)]
    Sequence(SequenceError),
    /// The cause is in the broker's log.
    #[error("the partition's disk has failed")]
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("the reader's leader epoch is over")]
    FencedEpoch,
    #[error("the reader's leader epoch has not begun here")]
    UnknownEpoch,
    #[error("the offset is not in the log")]
    OutOfRange,
    #[error("the new leader does not know yet how much is committed")]
    HighWatermarkUnsettled,
    #[error("the records at that offset are damaged")]
    Damaged,
    #[error("the other replicas did not follow in time")]
    TimedOut,
    /// The cause is in the broker's log.
    #[error("the partition's disk has failed")]
    Disk,
}
