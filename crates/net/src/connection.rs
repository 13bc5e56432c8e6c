//! One connection, from its first byte to its last.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::transmit::Failure;
use crate::{Hangup, Limits, Service};

/// A half-sent frame holds memory, so its sender gets less time than an idle peer.
const STALLED_FRAME_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the replies to accepted requests may hold up a close.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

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
    let outcome = connection.serve(&mut reader, writer.as_ref(), stop).await;
    match &outcome {
        Ok(None) => {}
        Ok(Some(cause)) | Err(Failure::Hangup(cause)) => {
            tracing::warn!("closing the connection from {peer}: {cause}");
        }
        Err(Failure::Socket(cause)) => tracing::debug!("lost the connection from {peer}: {cause}"),
    }
    if outcome.is_ok() {
        let _ = timeout(DRAIN_TIMEOUT, connection.drain(writer.as_ref())).await;
    }
}

impl<S: Service> Connection<'_, S> {
    /// `Ok` while the replies that are due can still be sent, with the cause if it is a fault.
    async fn serve(
        &mut self,
        reader: &mut ReadHalf<'_>,
        writer: &TcpStream,
        stop: CancellationToken,
    ) -> Result<Option<Hangup>, Failure> {
        let mut stopped = pin!(stop.cancelled());
        let check_interval = self.limits.idle_timeout.min(STALLED_FRAME_TIMEOUT) / 4;
        let mut check = pin!(sleep(check_interval));
        let mut last_progress = Instant::now();
        loop {
            if let Some(cause) = self.handle_buffered(writer).await? {
                return Ok(Some(cause));
            }
            let budget = self.service.budget(&self.session);
            self.inbox.release_excess(budget);
            let (wants_bytes, has_replies) = (self.inbox.wants_bytes(), !self.outbox.is_empty());
            tokio::select! {
                biased;
                () = &mut stopped => return Ok(None),
                sent = self.outbox.advance(writer, budget), if has_replies => sent?,
                open = self.inbox.fill(reader, budget), if wants_bytes => {
                    if !open? {
                        let cause = || Hangup::because("it ended in the middle of a frame");
                        return Ok((!self.inbox.is_empty()).then(cause));
                    }
                }
                () = &mut check => {
                    let silence = last_progress.elapsed();
                    if wants_bytes && !self.inbox.is_empty() && silence > STALLED_FRAME_TIMEOUT {
                        return Ok(Some(Hangup::because("a frame stopped arriving halfway")));
                    }
                    if silence > self.limits.idle_timeout && !self.outbox.is_waiting_for_service() {
                        return Ok(None);
                    }
                    check.as_mut().reset(Instant::now() + check_interval);
                    continue;
                }
            }
            last_progress = Instant::now();
        }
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

    async fn drain(&mut self, writer: &TcpStream) -> Result<(), Failure> {
        self.outbox.abandon_parked();
        while !self.outbox.is_empty() {
            self.outbox.advance(writer, self.service.budget(&self.session)).await?;
        }
        Ok(())
    }
}
