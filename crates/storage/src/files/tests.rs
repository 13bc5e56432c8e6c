use super::*;
use crate::Location;
use crate::fixture::Site;

const CAPACITY: usize = 16;

/// Written files, of which the first ones have been closed again.
fn files(site: &Site, count: i64) -> Vec<Arc<FileHandle>> {
    let folder = Folder::new(Location { files: FileCache::new(CAPACITY), ..site.location.clone() });
    let written = |base: i64| {
        let handle = FileHandle::new(&folder, FileKind::Log, Offset(base), Stage::Live, false);
        handle.open(Access::Blocking).unwrap().write_at(&base.to_be_bytes(), &[], 0).unwrap();
        handle
    };
    (0..count).map(written).collect()
}

fn would_block<T>(outcome: Result<T>) -> bool {
    matches!(outcome, Err(StorageError::WouldBlock))
}

#[test]
fn inline_opens_use_the_room_that_blocking_ones_make() {
    let site = Site::new();
    let (files, mut inline) = (files(&site, 99), 0);
    for (number, handle) in (0_i64..).zip(&files) {
        let opened = handle.open(Access::Inline).inspect(|_| inline += 1);
        let mut bytes = [0; 8];
        let file = opened.or_else(|_| handle.open(Access::Blocking)).unwrap();
        file.read_at(&mut bytes, 0, Access::Blocking).unwrap();
        assert_eq!(i64::from_be_bytes(bytes), number);
        assert!(files.iter().filter(|each| each.slot.lock().file.is_some()).count() <= CAPACITY);
    }
    assert_eq!(inline, 66, "a cache of this size has room for two more after each closing");
}

#[test]
fn deleted_files_do_not_fill_the_cache() {
    let site = Site::new();
    let kept = files(&site, 2);
    let folder = &kept[0].folder;
    for base in 2..100 {
        let passing = FileHandle::new(folder, FileKind::Log, Offset(base), Stage::Live, false);
        passing.open(Access::Blocking).unwrap();
        passing.remove().unwrap();
        assert!(folder.files.clock.lock().len() <= CAPACITY / 2);
    }
    assert!(kept.iter().all(|handle| handle.cached().is_some()));
}

#[test]
fn an_inline_open_never_finds_a_file_that_is_not_the_handles_own() {
    let site = Site::new();
    let files = files(&site, CAPACITY as i64 + 1);
    let folder = &files[0].folder;

    let unmade = FileHandle::new(folder, FileKind::Log, Offset(0), Stage::Live, false);
    assert!(would_block(unmade.open(Access::Inline)));

    files[0].remove().unwrap();
    unmade.open(Access::Blocking).unwrap();
    assert!(would_block(files[0].open(Access::Inline)));

    assert!(folder.files.has_room() && files[1].cached().is_none());
    folder.retire();
    assert!(would_block(files[1].open(Access::Inline)));
}

#[test]
fn a_range_with_a_hole_in_the_page_cache_is_not_ready_to_send() {
    const HOLE_BYTES: u64 = PROBE_INTERVAL_BYTES as u64;
    let site = Site::new();
    let range = FileRange { file: files(&site, 1).remove(0), position: 8, length: 1_000_000 };
    range.file.open(Access::Inline).unwrap().truncate(1_000_008).unwrap();
    for hole in [8..8 + HOLE_BYTES, 500_000..500_000 + HOLE_BYTES, 1_000_007..1_000_008] {
        site.disk.evict(hole.clone());
        assert!(would_block(range.warm(Access::Inline)), "{hole:?}");
        range.warm(Access::Blocking).unwrap();
        range.warm(Access::Inline).unwrap();
    }
}
