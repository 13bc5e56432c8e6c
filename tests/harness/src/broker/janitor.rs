//! Cleans up after the test process, however it ends.
//!
//! Statics are never dropped and a killed process drops nothing, so a shell does the job. It reads
//! a pipe that only this process writes to, and acts when the pipe closes.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

/// Each line lists the process groups that are alive, so only the last line counts.
const SCRIPT: &str = r#"
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
"#;

static JANITOR: LazyLock<Mutex<Janitor>> = LazyLock::new(|| Mutex::new(Janitor::hire()));

struct Janitor {
    shell: Child,
    scratch: PathBuf,
    groups: BTreeSet<u32>,
}

impl Janitor {
    fn hire() -> Self {
        let scratch = TempDir::with_prefix("klamm-test-").expect("a scratch directory").keep();
        let shell = Command::new("sh")
            .args(["-c", SCRIPT, "janitor"])
            .arg(&scratch)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0) // Out of the reach of Ctrl-C.
            .spawn()
            .expect("start sh");
        Self { shell, scratch, groups: BTreeSet::new() }
    }

    fn update(&mut self, change: impl FnOnce(&mut BTreeSet<u32>) -> bool) {
        if change(&mut self.groups) {
            let groups: Vec<_> = self.groups.iter().map(u32::to_string).collect();
            let line = groups.join(" ") + "\n";
            let pipe = self.shell.stdin.as_mut().expect("stdin is piped");
            pipe.write_all(line.as_bytes()).expect("the janitor is alive");
        }
    }
}

/// A directory that is removed when it is dropped, or else when the test process ends.
pub(super) fn scratch_directory() -> TempDir {
    TempDir::with_prefix_in("broker-", &JANITOR.lock().unwrap().scratch).expect("a directory")
}

pub(super) fn kill_at_exit(group: u32) {
    JANITOR.lock().unwrap().update(|groups| groups.insert(group));
}

/// Must follow a process's end, since its id may then be given to a stranger.
pub(super) fn forget(group: u32) {
    JANITOR.lock().unwrap().update(|groups| groups.remove(&group));
}
