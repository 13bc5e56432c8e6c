use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::*;

#[tokio::test]
async fn localhost_is_one_port_in_every_family_that_the_machine_has() {
    let server = Server::start();
    let families: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let present = families.into_iter().filter(|&ip| std::net::TcpListener::bind((ip, 0)).is_ok());
    let port = server.addresses[0].port();
    assert_eq!(server.addresses, Vec::from_iter(present.map(|ip| SocketAddr::new(ip, port))));
    for address in &server.addresses {
        Client(TcpStream::connect(address).await.unwrap()).echo(&request(NOW, 0, 2)).await;
    }
}

#[test]
fn a_taken_port_is_named_in_the_error() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("localhost:{}", taken.local_addr().unwrap().port());
    let error = Listener::bind(&address.parse().unwrap(), SocketBuffers::default()).err().unwrap();
    let line = error.to_string();
    assert!(line.starts_with(&format!("cannot listen on {address}: ")) && line.contains("in use"));
}
