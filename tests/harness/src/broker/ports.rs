//! Loopback ports that stay a test's own while its broker is down.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::{env, fmt};

use rustix::net::{self, AddressFamily, SocketType};

/// Below the ephemeral ranges of Linux and macOS, so no outgoing connection ever takes one.
const CANDIDATES: Range<u16> = 21_000..25_000;

/// A free port, reserved against other tests and test processes until it is dropped.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _reservation: File,
}

impl Port {
    pub fn reserve() -> Self {
        Self::reserve_consecutive(1).remove(0)
    }

    pub fn reserve_consecutive(count: u16) -> Vec<Self> {
        let user = rustix::process::getuid().as_raw();
        let locks = env::temp_dir().join(format!("klamm-test-ports-{user}"));
        fs::create_dir_all(&locks).expect("create the directory of port locks");
        let claim = |number: u16| {
            let lock = File::create(locks.join(number.to_string())).expect("create a port lock");
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            let ours = lock.try_lock().is_ok() && Self::is_free(address);
            ours.then_some(Self { address, _reservation: lock })
        };
        let claim_from = |first| (first..first + count).map(claim).collect();
        CANDIDATES.into_iter().find_map(claim_from).expect("free ports")
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Binds without listening: a child that another thread is just starting may hold a copy of the
    /// socket for a moment, and a listening one would keep the broker off the port.
    pub fn is_free(address: SocketAddr) -> bool {
        let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).expect("a socket");
        net::sockopt::set_socket_reuseaddr(&socket, true).expect("set SO_REUSEADDR");
        net::bind(&socket, &address).is_ok()
    }
}

/// As settings spell it: `127.0.0.1:21000`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
