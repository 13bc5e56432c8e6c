//! The folder that holds one log's files.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use klamm_types::{Offset, TopicId};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::disk::{Disk, DiskFile, parent, read_whole};
use crate::error::{At, Result, StorageError, unless_gone};
use crate::files::FileCache;

/// Holds the topic id, in Kafka's format.
const TOPIC_FILE: &str = "partition.metadata";
const TOPIC_FILE_PREFIX: &str = "version: 0\ntopic_id: ";
/// An empty file. Without it, a batch that does not begin where the last one ended is damage.
pub(crate) const GAPS_FILE: &str = "compacted";

/// Where a log is, or will be once it is written.
#[derive(Clone)]
pub struct Location {
    pub disk: Arc<dyn Disk>,
    pub files: Arc<FileCache>,
    pub path: PathBuf,
    /// `None` for a log that is not a topic's.
    pub topic: Option<TopicId>,
}

/// The files of a log that are named after an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileKind {
    Log,
    OffsetIndex,
    TimeIndex,
    AbortedIndex,
    Checkpoint,
    /// An empty file, whose name says that the records before that offset are deleted.
    Start,
}

impl FileKind {
    pub const INDEXES: [Self; 3] = [Self::OffsetIndex, Self::TimeIndex, Self::AbortedIndex];
    const OTHERS: [Self; 3] = [Self::Log, Self::Checkpoint, Self::Start];

    fn extension(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::OffsetIndex => "index",
            Self::TimeIndex => "timeindex",
            Self::AbortedIndex => "txnindex",
            Self::Checkpoint => "checkpoint",
            Self::Start => "start",
        }
    }

    pub fn parse(name: &str) -> Option<(Self, Offset)> {
        let (digits, extension) = name.split_once('.')?;
        let mut kinds = Self::INDEXES.into_iter().chain(Self::OTHERS);
        let kind = kinds.find(|kind| kind.extension() == extension)?;
        let is_offset = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
        Some((kind, Offset(digits.parse().ok().filter(|_| is_offset)?)))
    }
}

/// Where a segment's file is in its life. This shows at the end of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Being written, to replace other segments. The number keeps names apart.
    Draft(u64),
    /// Complete and durable: it replaces the segments from its base up to `end`.
    Swap {
        end: Offset,
    },
    Live,
    /// Kept for a while, so that the reads under way can finish.
    Deleted(u64),
}

impl Stage {
    pub fn apply(self, live: PathBuf) -> PathBuf {
        match self {
            Self::Draft(number) => live.with_added_extension(format!("{number}.tmp")),
            Self::Swap { end } => live.with_added_extension(format!("{end}.swap")),
            Self::Live => live,
            Self::Deleted(number) => live.with_added_extension(format!("{number}.deleted")),
        }
    }

    /// The offsets that a file of this name replaces.
    pub fn parse_swap(name: &str) -> Option<Range<Offset>> {
        let (live, end) = name.strip_suffix(".swap")?.rsplit_once('.')?;
        Some(FileKind::parse(live)?.1..Offset(end.parse().ok()?))
    }

    /// Whether a file of this name is of no use to a log that has just been opened.
    pub fn is_leftover(name: &str) -> bool {
        name.ends_with(".tmp") || name.ends_with(".deleted")
    }
}

/// One log's claim on its location, shared with the jobs that the log hands out.
///
/// A job may run after its log was truncated or deleted and a successor took the path. So a job
/// touches names only inside [`Folder::enter`], and a successor starts only after
/// [`Folder::retire`]. The path changes only while no job is inside.
pub(crate) struct Folder {
    disk: Arc<dyn Disk>,
    pub files: Arc<FileCache>,
    path: Mutex<PathBuf>,
    topic: Option<TopicId>,
    retired: RwLock<bool>,
    /// Whether the folder is known to exist and to name its topic.
    exists: Mutex<bool>,
    /// Syncs take turns, because the kernel reports a lost write to only one of them.
    syncing: Mutex<()>,
    failed: AtomicBool,
    has_segment: AtomicBool,
    has_synced_names: AtomicBool,
    has_gaps: AtomicBool,
    wants_rebuild: AtomicBool,
    /// How much to set aside for a new segment.
    preallocated_bytes: AtomicU64,
    numbers: AtomicU64,
}

impl Folder {
    pub fn new(Location { disk, files, path, topic }: Location) -> Arc<Self> {
        Arc::new(Self {
            disk,
            files,
            path: Mutex::new(path),
            topic,
            retired: RwLock::new(false),
            exists: Mutex::new(false),
            syncing: Mutex::new(()),
            failed: AtomicBool::new(false),
            has_segment: AtomicBool::new(false),
            has_synced_names: AtomicBool::new(false),
            has_gaps: AtomicBool::new(false),
            wants_rebuild: AtomicBool::new(false),
            preallocated_bytes: AtomicU64::new(0),
            numbers: AtomicU64::new(0),
        })
    }

    pub fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    pub fn path(&self) -> PathBuf {
        self.path.lock().clone()
    }

    pub fn location(&self) -> Location {
        let (disk, files) = (self.disk.clone(), self.files.clone());
        Location { disk, files, path: self.path(), topic: self.topic }
    }

    /// Waits for the jobs inside. Open files stay open, and later jobs find the new path.
    pub fn rename(&self, to: PathBuf) -> Result<()> {
        let retired = self.retired.write();
        if *retired {
            return Err(StorageError::Retired);
        }
        if *self.exists.lock() {
            let from = self.path();
            self.disk.rename(&from, &to).at(&from)?;
        }
        *self.path.lock() = to;
        Ok(())
    }

    pub fn file(&self, kind: FileKind, offset: Offset) -> PathBuf {
        self.path().join(format!("{:020}.{}", offset.0, kind.extension()))
    }

    /// For a [`Stage`]. Opening a log removes the files that have the numbers of its last claim.
    pub fn fresh_number(&self) -> u64 {
        self.numbers.fetch_add(1, Ordering::Relaxed)
    }

    pub fn enter(&self) -> Result<RwLockReadGuard<'_, bool>> {
        let retired = self.retired.read_recursive();
        if *retired { Err(StorageError::Retired) } else { Ok(retired) }
    }

    pub fn try_enter(&self) -> Option<RwLockReadGuard<'_, bool>> {
        self.retired.try_read_recursive().filter(|retired| !**retired)
    }

    /// Waits for the jobs inside, and turns later ones away.
    pub fn retire(&self) {
        *self.retired.write() = true;
    }

    /// Refuses every later write and sync.
    pub fn fail(&self) {
        self.failed.store(true, Ordering::Release);
    }

    pub fn check_healthy(&self) -> Result<()> {
        if self.failed.load(Ordering::Acquire) {
            return Err(StorageError::Failed(self.path()));
        }
        Ok(())
    }

    /// Says that what the log knows of its transactions no longer matches its records.
    pub fn want_rebuild(&self) {
        self.wants_rebuild.store(true, Ordering::Release);
    }

    pub fn wants_rebuild(&self) -> bool {
        self.wants_rebuild.load(Ordering::Acquire)
    }

    /// Runs syncs that records depend on. One that fails is never tried again.
    pub fn sync_once(&self, syncs: impl FnOnce() -> Result<()>) -> Result<()> {
        let _turn = self.syncing.lock();
        self.check_healthy()?;
        syncs().inspect_err(|error| self.fail_after_sync(error))
    }

    fn fail_after_sync(&self, error: &StorageError) {
        // Then a file could not be opened, and no sync was tried.
        if !error.is_out_of_descriptors() {
            self.fail();
        }
    }

    /// Makes the folder, or completes one whose making was cut short.
    pub fn create(&self) -> Result<()> {
        let mut exists = self.exists.lock();
        if !*exists {
            self.disk().create_directory(&self.path()).at(&self.path())?;
            self.claim()?;
            *exists = true;
        }
        Ok(())
    }

    /// The same, for a folder that has just been listed.
    pub fn adopt(&self) -> Result<()> {
        self.claim().map(|()| *self.exists.lock() = true)
    }

    fn claim(&self) -> Result<()> {
        let Some(topic) = self.topic else { return Ok(()) };
        let path = self.path().join(TOPIC_FILE);
        match read_topic_id(self.disk(), &self.path())? {
            Some(owner) if owner == topic => Ok(()),
            Some(owner) => {
                let cause = io::Error::other(format!("the folder belongs to topic {owner}"));
                Err(StorageError::io(path, cause))
            }
            None => {
                let text = format!("{TOPIC_FILE_PREFIX}{topic}");
                let file = self.disk().create(&path).at(&path)?;
                file.write_at(text.as_bytes(), &[], 0).at(&path)
            }
        }
    }

    /// Makes the names of the folder's files durable.
    pub fn sync_names(&self) -> Result<()> {
        self.disk().sync_directory(&self.path()).at(&self.path())?;
        self.has_synced_names.store(true, Ordering::Release);
        Ok(())
    }

    pub fn note_segment(&self) {
        self.has_segment.store(true, Ordering::Release);
    }

    /// The first segment's name says where the log starts, so it must be durable before there is a
    /// second. Otherwise a power loss could pass for the removal of old records.
    pub fn prepare_for_segment(&self) -> Result<()> {
        if self.has_segment.load(Ordering::Acquire)
            && !self.has_synced_names.load(Ordering::Acquire)
        {
            // Out of turn, since appends wait for this and a flush can take long.
            self.check_healthy()?;
            self.sync_names().inspect_err(|error| self.fail_after_sync(error))?;
        }
        Ok(())
    }

    /// Makes the folder's own name and its topic id durable.
    pub fn sync_identity(&self) -> Result<()> {
        if self.topic.is_some() {
            let path = self.path().join(TOPIC_FILE);
            self.disk().open(&path).and_then(|file| file.sync()).at(&path)?;
        }
        self.disk().sync_directory(parent(&self.path())).at(parent(&self.path()))
    }

    /// Whether offsets may be missing between batches.
    pub fn has_gaps(&self) -> bool {
        self.has_gaps.load(Ordering::Acquire)
    }

    pub fn note_gaps(&self) {
        self.has_gaps.store(true, Ordering::Release);
    }

    /// Must come before the first gap is written.
    pub fn permit_gaps(&self) -> Result<()> {
        if !self.has_gaps() {
            let _inside = self.enter()?;
            self.create_empty(&self.path().join(GAPS_FILE))?;
            self.note_gaps();
        }
        Ok(())
    }

    /// Durably makes a file that says everything by its name. That works on a full disk too.
    pub fn create_empty(&self, path: &Path) -> Result<()> {
        self.create()?;
        self.disk().create(path).at(path)?;
        self.sync_once(|| self.sync_names())
    }

    pub fn set_preallocation(&self, bytes: u64) {
        self.preallocated_bytes.store(bytes, Ordering::Relaxed);
    }

    /// Sets blocks aside for a new segment, unless space is short.
    pub fn preallocate(&self, file: &dyn DiskFile) {
        let bytes = self.preallocated_bytes.load(Ordering::Relaxed);
        let has_room =
            || self.disk().capacity(&self.path()).is_ok_and(|disk| disk.free / 4 > bytes);
        if bytes > 0 && has_room() {
            file.preallocate(0..bytes);
        }
    }

    pub fn remove(&self, kind: FileKind, offset: Offset) -> Result<()> {
        self.remove_path(&self.file(kind, offset))
    }

    pub fn remove_path(&self, path: &Path) -> Result<()> {
        unless_gone(self.disk().remove_file(path).at(path))
    }
}

/// The topic that a folder belongs to. `None` if the folder does not say, legibly.
pub(crate) fn read_topic_id(disk: &dyn Disk, folder: &Path) -> Result<Option<TopicId>> {
    let path = folder.join(TOPIC_FILE);
    let bytes = match read_whole(disk, &path, 4096).at(&path) {
        Err(error) if error.is_not_found() || error.is(ErrorKind::FileTooLarge) => return Ok(None),
        result => result?,
    };
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.strip_prefix(TOPIC_FILE_PREFIX).and_then(|id| id.trim_end().parse().ok()))
}
