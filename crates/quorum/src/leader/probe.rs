use std::io::ErrorKind;
use std::time::Duration;

use klamm_controller::ProbeResult;
use klamm_types::HostPort;
use tokio::net::{TcpStream, lookup_host};

const TIMEOUT: Duration = Duration::from_millis(500);

/// Refused only if every address of the host refuses.
pub async fn knock(address: &HostPort) -> ProbeResult {
    let all_refuse = async {
        let mut refusals = 0;
        for candidate in lookup_host((address.host.as_str(), address.port)).await.ok()? {
            TcpStream::connect(candidate)
                .await
                .err()
                .filter(|e| e.kind() == ErrorKind::ConnectionRefused)?;
            refusals += 1;
        }
        (refusals > 0).then_some(ProbeResult::Refused)
    };
    tokio::time::timeout(TIMEOUT, all_refuse)
        .await
        .ok()
        .flatten()
        .unwrap_or(ProbeResult::Inconclusive)
}
