use tokio::time::Instant;

use super::*;

#[tokio::test]
async fn a_hang_up_drops_a_parked_reply() {
    let server = Server::start();
    let client = server.send(&[&request(PARKED, 1, 2)]).await;
    until(|| server.started() == 1).await;
    drop(client);
    server.expect_nothing_held().await;
}

#[tokio::test]
async fn a_hang_up_is_noticed_behind_requests_that_wait_for_a_parked_one() {
    let server = Server::with(IMPATIENT, MIB);
    let client = server.send(&[&request(PARKED, 1, 2), &request(NOW, 0, 2)]).await;
    until(|| server.started() == 1).await;
    drop(client);
    server.expect_nothing_held().await;
    assert_eq!(server.started(), 1);
}

#[tokio::test]
async fn a_hang_up_never_cuts_a_request_short() {
    for resets in [false, true] {
        let server = Server::start();
        let client = server.send(&[&request(LATER, 1, 2), &request(SLOW, 2, 2)]).await;
        until(|| server.started() == 2).await;
        socket2::SockRef::from(&client.0).set_linger(resets.then_some(Duration::ZERO)).unwrap();
        drop(client);
        // The server finds out when it sends this reply.
        server.open_gate(1);
        server.settle().await;
        server.open_gate(2);
        server.expect_nothing_held().await;
        assert_eq!(server.echo.finished.load(SeqCst), 2);
    }
}

#[tokio::test]
async fn requests_without_replies_all_take_effect_after_their_sender_is_gone() {
    let server = Server::start();
    drop(server.send(&[&request(SILENT, 0, 5000).repeat(100)]).await);
    until(|| server.started() == 100).await;
    server.expect_nothing_held().await;
}

#[tokio::test]
async fn a_peer_that_closed_its_half_gets_its_replies_even_if_they_take_a_while() {
    let server = Server::start();
    let requests = [request(NOW, 0, 7), request(LATER, 1, MIB), request(NOW, 0, 9)].concat();
    let mut client = server.send(&[&requests]).await;
    client.0.shutdown().await.unwrap();
    // Longer than a stop would wait.
    sleep(Duration::from_millis(1200)).await;
    server.open_gate(1);
    client.expect(&requests).await;
    client.expect_end().await;
    server.expect_nothing_held().await;
}

#[tokio::test]
async fn a_fault_closes_the_connection_after_the_replies_before_it() {
    let (refused, refused_later) = (request(REFUSED, 0, 2), request(REFUSED_LATER, 0, 2));
    let faults: [&[u8]; 5] =
        [&refused, &refused_later, b"GET / HTTP/1.1\r\n", &[0xff; 4], &[0x16, 3, 1, 2]];
    let server = Server::start();
    for fault in faults {
        let earlier = request(LATER, 0, 900 << 10);
        // More than one read takes, so that the server closes with bytes unread.
        let unread = request(NOW, 0, 1000).repeat(100);
        let mut client = server.send(&[&earlier, fault, &unread]).await;
        for piece in earlier.chunks(10_000) {
            client.expect(piece).await;
            tokio::task::yield_now().await;
        }
        client.expect_end().await;
    }
    server.expect_nothing_held().await;
}

#[tokio::test]
async fn an_idle_peer_is_closed_but_not_one_that_waits_for_us() {
    let server = Server::with(IMPATIENT, MIB);
    let parked = request(PARKED, 1, 2);
    let mut waiting = server.send(&[&parked]).await;
    for sent in [&[][..], &[0, 0]] {
        let began = Instant::now();
        server.send(&[sent]).await.expect_end().await;
        assert!(began.elapsed() >= IMPATIENT.idle_timeout);
    }
    server.open_gate(1);
    waiting.expect(&parked).await;
}

#[tokio::test]
async fn a_peer_that_never_reads_is_closed() {
    let server = Server::with(IMPATIENT, 100 * MIB);
    let _client = server.send(&[&request(NOW, 0, 4 * MIB)]).await;
    until(|| server.started() == 1).await;
    server.expect_nothing_held().await;
}

#[tokio::test]
async fn a_stop_sends_the_replies_that_are_due_and_waits_for_no_others() {
    let mut server = Server::start();
    let mut idle = server.connect().await;
    let (later, slow) = (request(LATER, 1, 5), request(SLOW, 1, 6));
    let mut due = server.send(&[&later, &request(PARKED, 2, 2)]).await;
    let mut running = server.send(&[&slow]).await;
    let mut stuck = server.send(&[&request(LATER, 2, 2)]).await;
    until(|| server.started() == 4).await;

    server.stop.cancel();
    idle.expect_end().await;
    server.open_gate(1);
    due.expect(&later).await;
    running.expect(&slow).await;
    for client in [&mut due, &mut running, &mut stuck] {
        client.expect_end().await;
    }
    soon(&mut server.serving).await.unwrap().unwrap();
    assert_eq!((server.connections(), server.used()), (0, 0));
}
