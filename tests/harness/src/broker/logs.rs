//! Shows a failing test the logs of the brokers that it used.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{fs, panic};

const LINES_SHOWN: usize = 40;

thread_local! {
    /// The logs that this thread's test has to do with, and their sizes when it first did.
    static WATCHED: RefCell<BTreeMap<PathBuf, usize>> = RefCell::default();
}

/// If this thread panics, what `log` has gained from now on is printed after the message.
pub(super) fn show_on_panic(log: &Path) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            usual(panic);
            WATCHED.take().iter().for_each(|(log, &start)| show(log, start));
        }));
    });
    WATCHED.with_borrow_mut(|logs| {
        logs.entry(log.to_owned()).or_insert_with(|| size(log));
    });
}

pub(super) fn size(log: &Path) -> usize {
    fs::metadata(log).map_or(0, |file| file.len() as usize)
}

pub(super) fn read_from(log: &Path, start: usize) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    String::from_utf8_lossy(bytes.get(start..).unwrap_or_default()).into_owned()
}

fn show(log: &Path, start: usize) {
    let text = read_from(log, start);
    let lines: Vec<_> = text.lines().collect();
    let tail = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
    let (log, count) = (log.file_name().unwrap_or_default().display(), lines.len());
    eprintln!("{log} gained {count} lines during this test. The last of them:");
    tail.iter().for_each(|line| eprintln!("  | {line}"));
}
