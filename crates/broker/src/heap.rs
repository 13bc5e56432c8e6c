//! Keeps the heap in few pieces.
//!
//! glibc gives threads up to eight arenas for each core, and what is freed in one is of no use to
//! the others. Any of a pool's threads may get the next large job, so each arena would in time grow
//! to fit the largest. One for each core is one for each thread that serves connections.

/// Call it before threads are started.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub(crate) fn limit_arenas() {
    let is_tuned = std::env::var("GLIBC_TUNABLES").is_ok_and(|all| all.contains("arena_max"));
    if is_tuned || std::env::var_os("MALLOC_ARENA_MAX").is_some() {
        return;
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // SAFETY: it takes no pointer, and this limit only decides where later allocations go.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, cores as i32) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn limit_arenas() {}
