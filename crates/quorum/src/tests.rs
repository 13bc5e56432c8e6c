use std::time::Duration;

use klamm_config::Settings;
use klamm_metadata::request::AllocateProducerIds;
use klamm_storage::{FileCache, RealDisk};
use klamm_types::DirectoryId;

use super::*;

#[tokio::test]
async fn a_lone_voter_keeps_its_decisions_across_restarts() {
    let path = tempfile::tempdir().unwrap();
    let settings = Settings::from_pairs(&[]).unwrap();
    let (disk, files) = (Arc::new(RealDisk::NATIVE), FileCache::new(16));
    let directory =
        LogDirectory::open(disk, files, path.path(), settings.node.id, DirectoryId::random());
    let (directory, settings) = (Arc::new(directory.unwrap()), SharedSettings::new(settings));
    for round in 0..3 {
        let began = Instant::now();
        let quorum = Quorum::start(settings.clone(), directory.clone(), None).await.unwrap();
        let deadline = Instant::now() + Duration::from_secs(20);
        let ids = quorum.ask(AllocateProducerIds, deadline).await.unwrap().answer;
        eprintln!("{:?}", began.elapsed());
        assert_eq!(ids.start.0, round * 1000);
        quorum.stop().await;
    }
}
