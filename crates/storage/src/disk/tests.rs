use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use klamm_types::Offset;

use super::{Access, Disk, FakeDisk, RealDisk};
use crate::fixture::{NOW, TOPIC, contents, fill, limits, put, tree};
use crate::{FileCache, Location, Log, Repair};

/// Runs `test` in an empty directory of each kind of disk.
fn on_every_disk<T>(test: impl Fn(Arc<dyn Disk>, &Path) -> T) -> [T; 3] {
    let disks: [Arc<dyn Disk>; 3] =
        [Arc::new(RealDisk::NATIVE), Arc::new(RealDisk::PORTABLE), Arc::new(FakeDisk::default())];
    disks.map(|disk| {
        let root = tempfile::tempdir().unwrap();
        disk.create_directory(root.path()).unwrap();
        test(disk, root.path())
    })
}

#[test]
fn every_disk_keeps_the_same_contract() {
    on_every_disk(|disk, root| {
        let path = root.join("a/b/file");
        assert_eq!(disk.create(&path).err().unwrap().kind(), ErrorKind::NotFound);
        disk.create_directory(&root.join("a/b")).unwrap();
        assert_eq!(disk.open(&path).err().unwrap().kind(), ErrorKind::NotFound);

        put(&*disk, &path, b"to be emptied");
        let file = disk.create(&path).unwrap();
        file.write_at(b"he", b"llo", 2).unwrap();
        file.write_at(&[], &[], 7).unwrap();
        file.truncate(6).unwrap();
        file.load(0..9);
        disk.sync_tree(root).unwrap();
        assert!(disk.open_cached(&path).is_none_or(|again| again.size().unwrap() == 6));
        disk.remove_file(&path).unwrap();
        assert!(disk.open_cached(&path).is_none());

        let mut bytes = [1; 6];
        file.read_at(&mut bytes, 0, Access::Blocking).unwrap();
        assert_eq!((&bytes, file.size().unwrap()), (b"\0\0hell", 6));
        let past_end = file.read_at(&mut [0; 6], 1, Access::Blocking);
        assert_eq!(past_end.unwrap_err().kind(), ErrorKind::UnexpectedEof);
        let mut inline = [1; 6];
        match file.read_at(&mut inline, 0, Access::Inline) {
            Ok(()) => assert_eq!(inline, bytes),
            Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
        }

        disk.create_directory(&root.join("c")).unwrap();
        assert!(disk.rename(&root.join("c"), &root.join("a")).is_err());
        disk.remove_tree(&root.join("a")).unwrap();
        assert_eq!(disk.list(root).unwrap().len(), 1);

        let lock = disk.lock(&root.join("lock")).unwrap();
        assert!(lock.is_some() && disk.lock(&root.join("lock")).unwrap().is_none());
        drop(lock);
        assert!(disk.lock(&root.join("lock")).unwrap().is_some());
    });
}

#[test]
fn a_log_leaves_the_same_files_on_every_disk() {
    let [native, portable, fake] = on_every_disk(|disk, root| {
        let (files, path) = (FileCache::new(2), root.join("t-0"));
        let location = Location { disk: disk.clone(), files, path, topic: Some(TOPIC) };
        let open = || Log::open(location.clone(), limits(), Repair::CutAnywhere, NOW).unwrap();
        let mut log = open();
        fill(&mut log, 35);
        log.checkpoint(Offset(20)).unwrap();
        log.remove_before(Offset(15)).unwrap();
        let mut log = log.truncate(Offset(27), NOW).unwrap();
        fill(&mut log, 5);
        log.checkpoint(log.end()).unwrap();

        let relative = |(path, bytes): (std::path::PathBuf, _)| {
            (path.strip_prefix(root).unwrap().to_owned(), bytes)
        };
        let files: Vec<(_, Vec<u8>)> = tree(&*disk, root).into_iter().map(relative).collect();
        (contents(&open()).unwrap(), files)
    });
    assert_eq!(native.0.len(), 2200);
    assert!(native == portable && native == fake);
}
