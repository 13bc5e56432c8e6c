//! A broker's data directory, and what can go wrong with it.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use super::Broker;

const STALL_SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/broker/stall.c");
const STALL_FLAG: &str = "disk-stalls";

impl Broker {
    /// What `log.dirs` is unless a test changes it.
    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    /// Adds a second log directory from the next start, and returns both.
    pub fn with_two_directories(&mut self) -> [PathBuf; 2] {
        let [first, second] = [self.data_dir(), self.path("more-data")];
        self.set("log.dirs", format!("{},{}", first.display(), second.display()));
        [first, second]
    }

    pub fn partition_dir(&self, topic: &str, partition: i32) -> PathBuf {
        self.data_dir().join(format!("{topic}-{partition}"))
    }

    /// A partition's files with the given extension, oldest first.
    pub fn partition_files(&self, topic: &str, partition: i32, extension: &str) -> Vec<PathBuf> {
        self.list(topic, partition, extension).expect("the partition has a directory")
    }

    /// What a partition's segments hold, oldest first. Can fail while the broker changes them.
    pub fn segments(&self, topic: &str, partition: i32) -> io::Result<Vec<Vec<u8>>> {
        self.list(topic, partition, "log")?.into_iter().map(fs::read).collect()
    }

    fn list(&self, topic: &str, partition: i32, extension: &str) -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.partition_dir(topic, partition))?;
        let mut files = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        files.retain(|file| file.extension().is_some_and(|found| found == extension));
        files.sort();
        Ok(files)
    }

    /// Gives a stopped broker an empty disk.
    #[track_caller]
    pub fn wipe(&mut self) {
        assert!(self.process.is_none(), "the broker is still running");
        fs::remove_dir_all(self.data_dir()).expect("remove the data directory");
    }

    /// Lets [`Self::stall_disk`] work from the next start. Needs Linux, `cc`, and a broker that is
    /// linked dynamically.
    pub fn with_stallable_disk(&mut self) -> &mut Self {
        let (library, flag) = (self.path("stall.so"), self.path(STALL_FLAG));
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-Wall", "-Werror", STALL_SOURCE, "-o"]).arg(&library);
        assert!(compile.status().expect("run cc").success(), "{compile:?} failed");
        self.variable("LD_PRELOAD", library.display()).variable("STALL_FLAG", flag.display())
    }

    /// Makes every sync hang. Writes still reach the page cache, as they do over a stalled device.
    #[track_caller]
    pub fn stall_disk(&self) {
        assert!(self.variables.contains_key("STALL_FLAG"), "the disk is not stallable");
        fs::write(self.path(STALL_FLAG), "").expect("create the flag");
    }

    pub fn release_disk(&self) {
        fs::remove_file(self.path(STALL_FLAG)).expect("the disk is stalled");
    }
}
