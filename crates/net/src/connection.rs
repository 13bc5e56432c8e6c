//! One connection, from its first byte to its last.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::transmit::Failure;
use crate::{Hangup, Limits, Service};

/// A half-sent frame or a closing connection holds memory, so it gets less time than an idle peer.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const CHECK_INTERVAL_MIN: Duration = Duration::from_millis(10);
/// How long the replies to accepted requests may hold up a stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a peer that is still sending gets to take its last replies.
const LINGER_TIMEOUT: Duration = Duration::from_secs(1);

struct Connection<'a, S: Service> {
    service: &'a S,
    session: S::Session,
    limits: Limits,
    inbox: Inbox,
    outbox: Outbox,
}

pub(crate) async fn run<S: Service>(
    service: &S,
    mut socket: TcpStream,
    peer: SocketAddr,
    limits: Limits,
    stop: CancellationToken,
) {
    let mut connection = Connection {
        service,
        session: service.open(peer),
        limits,
        inbox: Inbox::new(limits.frame_bytes_max),
        outbox: Outbox::new(limits.sendfile),
    };
    let (mut reader, writer) = socket.split();
    let outcome = connection.serve(&mut reader, writer.as_ref(), &stop).await;
    match &outcome {
        Ok(None) => {}
        Ok(Some(cause)) | Err(Failure::Hangup(cause)) => {
            tracing::warn!("closing the connection from {peer}: {cause}");
        }
        Err(Failure::Socket(cause)) => {
            return tracing::debug!("lost the connection from {peer}: {cause}");
        }
    }
    let close = async {
        if outcome.is_ok() {
            connection.drain(&socket).await?;
        }
        drop(connection);
        linger(&mut socket).await.map_err(Failure::Socket)
    };
    tokio::select! {
        biased;
        _ = close => {}
        () = stop.cancelled().then(|()| sleep(STOP_TIMEOUT)) => {}
    }
}

/// Closing a socket with unread bytes resets it, which destroys the replies still on their way.
async fn linger(socket: &mut TcpStream) -> io::Result<()> {
    if matches!(recv(&*socket, &mut [0_u8], RecvFlags::PEEK), Ok((1, _))) {
        socket.shutdown().await?;
        timeout(LINGER_TIMEOUT, tokio::io::copy(socket, &mut tokio::io::sink())).await??;
    }
    Ok(())
}

/// Sees the end of the stream behind bytes that have not been read.
fn has_hung_up(reader: &ReadHalf<'_>) -> bool {
    let ready = reader.ready(Interest::READABLE).now_or_never();
    ready.is_some_and(|ready| ready.is_ok_and(|ready| ready.is_read_closed()))
}

impl<S: Service> Connection<'_, S> {
    /// `Ok` while the replies that are due can still be sent, with the cause if it is a fault.
    async fn serve(
        &mut self,
        reader: &mut ReadHalf<'_>,
        writer: &TcpStream,
        stop: &CancellationToken,
    ) -> Result<Option<Hangup>, Failure> {
        let mut stopped = pin!(stop.cancelled());
        let check_interval = (self.patience() / 4).max(CHECK_INTERVAL_MIN);
        let mut check = pin!(sleep(check_interval));
        let mut last_progress = Instant::now();
        loop {
            if let Some(cause) = self.handle_buffered(writer).await? {
                return Ok(Some(cause));
            }
            let budget = self.service.budget(&self.session);
            self.inbox.release_excess(budget);
            // Where no request may start, one read is only to notice a hang-up.
            let is_reading = self.outbox.admits_request() || self.inbox.is_empty();
            let has_replies = !self.outbox.is_empty();
            tokio::select! {
                biased;
                () = &mut stopped => return Ok(None),
                sent = self.outbox.advance(writer, budget), if has_replies => sent?,
                open = self.inbox.fill(reader, budget), if is_reading => {
                    if !open? {
                        let cause = || Hangup::because("it ended in the middle of a frame");
                        return Ok((!self.inbox.is_empty()).then(cause));
                    }
                }
                () = &mut check => {
                    if self.inbox.is_stalled(is_reading, self.patience()) {
                        return Ok(Some(Hangup::because("a frame took too long to arrive")));
                    }
                    if self.outbox.is_parked() && !is_reading && has_hung_up(reader) {
                        return Ok(None);
                    }
                    if self.outbox.is_waiting_for_service()
                        || (is_reading && self.inbox.is_waiting_for_budget())
                    {
                        last_progress = Instant::now();
                    } else if last_progress.elapsed() > self.limits.idle_timeout {
                        return Err(io::Error::new(io::ErrorKind::TimedOut, "it was idle").into());
                    }
                    check.as_mut().reset(Instant::now() + check_interval);
                    continue;
                }
            }
            last_progress = Instant::now();
        }
    }

    fn patience(&self) -> Duration {
        self.limits.idle_timeout.min(STALL_TIMEOUT)
    }

    /// Runs the requests that have arrived whole. Their replies then leave in one write.
    async fn handle_buffered(&mut self, writer: &TcpStream) -> Result<Option<Hangup>, Failure> {
        while self.outbox.admits_request() {
            let frame = match self.inbox.next_frame() {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(cause) => return Ok(Some(Hangup::because(cause))),
            };
            let budget = self.service.budget(&self.session);
            let mut handled = pin!(self.service.handle(&mut self.session, frame));
            // A slow request must not hold back the replies before it, and is never cut short.
            let mut sent = Ok(());
            let reply = loop {
                let can_send = sent.is_ok() && !self.outbox.is_empty();
                tokio::select! {
                    biased;
                    reply = &mut handled => break reply,
                    result = self.outbox.advance(writer, budget), if can_send => sent = result,
                }
            };
            sent?;
            match reply {
                Ok(reply) => self.outbox.push(reply, budget),
                Err(cause) => return Ok(Some(cause)),
            }
        }
        Ok(None)
    }

    /// A peer that has only closed its own half still reads, so this goes on while replies leave.
    async fn drain(&mut self, writer: &TcpStream) -> Result<(), Failure> {
        self.outbox.abandon_parked();
        self.inbox = Inbox::new(self.limits.frame_bytes_max);
        while !self.outbox.is_empty() {
            let (patience, budget) = (self.patience(), self.service.budget(&self.session));
            let step = timeout(patience, self.outbox.advance(writer, budget));
            step.await.map_err(io::Error::from)??;
        }
        Ok(())
    }
}
