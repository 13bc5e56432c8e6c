//! Waiting on conditions.

use std::fmt::Debug;
use std::time::{Duration, Instant};
use std::{env, thread};

/// How long anything may take before it counts as hung. Long enough for a JVM on a busy machine.
pub(crate) fn patience() -> Duration {
    let seconds = env::var("KLAMM_TEST_PATIENCE").map_or(Ok(120), |seconds| seconds.parse());
    Duration::from_secs(seconds.expect("KLAMM_TEST_PATIENCE is a number of seconds"))
}

/// How long something must fail to happen for a test to believe that it won't.
const A_WHILE: Duration = Duration::from_millis(750);

/// Repeats `attempt` until it succeeds, and panics with its last error if it never does.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + patience();
    let mut pause = Duration::from_millis(1);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if Instant::now() > deadline => {
                panic!("gave up waiting until {what}: {error:?}")
            }
            Err(_) => thread::sleep(pause),
        }
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// Waits until `condition` holds, and panics if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()).ok_or("it never happened"));
}

/// Repeats `check` over several heartbeats of a broker, to show that something stays as it is.
pub fn for_a_while(mut check: impl FnMut()) {
    let end = Instant::now() + A_WHILE;
    while Instant::now() < end {
        check();
        thread::sleep(A_WHILE / 20);
    }
}
