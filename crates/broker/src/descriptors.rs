//! Shares out the process's file descriptors, so that no use of them can starve another.

use std::io;

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// More would spare few opens, and macOS refuses a limit above this.
const DESCRIPTORS_WANTED: u64 = if cfg!(target_os = "macos") { 10_240 } else { 1 << 18 };
/// They need no login, and their buffers are outside the memory budget.
const HTTP_CONNECTIONS_MAX: usize = 1024;
/// Left over for the node's own connections, sled and directories.
const OWN_MAX: usize = 2048;

#[derive(Clone, Copy)]
pub(crate) struct Descriptors {
    pub files: usize,
    /// For all the broker's listeners together.
    pub clients: usize,
    /// For all the controller's listeners together.
    pub peers: usize,
    pub http: usize,
}

impl Descriptors {
    pub fn share_out() -> Self {
        let limit = raise_limit();
        grow_table(limit.min(DESCRIPTORS_WANTED));
        let limit = limit as usize;
        let (files, peers, http) = (limit / 4, limit / 16, (limit / 32).min(HTTP_CONNECTIONS_MAX));
        let clients = (limit - files - peers - http).saturating_sub(OWN_MAX).max(limit / 2);
        Self { files, clients, peers, http }
    }
}

/// Gives the limit that is then in force.
fn raise_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let present = current.unwrap_or(DESCRIPTORS_WANTED);
    let wanted = maximum.unwrap_or(u64::MAX).min(DESCRIPTORS_WANTED);
    let raise = || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    if wanted > present && raise().is_ok() { wanted } else { present }
}

/// Linux doubles its table of descriptors as it fills. Once a process has threads, whichever of
/// them opens anything meanwhile waits for 10 ms or more. A slot costs 8 bytes.
fn grow_table(slots: u64) {
    _ = fcntl_dupfd_cloexec(io::stderr(), slots as i32 - 1);
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_has_a_slot_for_every_descriptor_from_the_start() {
        Descriptors::share_out();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let slots = status.lines().find_map(|line| line.strip_prefix("FDSize:")).unwrap();
        assert!(slots.trim().parse::<u64>().unwrap() >= raise_limit().min(DESCRIPTORS_WANTED));
    }
}
