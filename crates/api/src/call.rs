//! One request on its way through a handler.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use klamm_net::{Hangup, Reply, Reservation, Response};
use klamm_protocol::{
    ELEMENT_BYTES, Encodable, HeaderVersion, Request, RequestHead, StrBytes, decode_request,
    encode_response,
};
use klamm_security::Caller;

use crate::outcomes::Outcomes;
use crate::service::{Api, Session};
use crate::table::Entry;

pub(crate) struct Call<'a> {
    pub api: &'a Arc<Api>,
    pub session: &'a Session,
    pub version: i16,
    /// A slice of the request, so lasting state must copy it.
    pub client_id: Option<StrBytes>,
    pub responder: Responder,
}

type Pending<R> = Pin<Box<dyn Future<Output = R> + Send>>;

/// What a handler gives back. A plain response converts to `Now`.
pub(crate) enum Answer<R> {
    Now(R),
    /// The request has taken effect, and the connection's next ones go ahead meanwhile.
    Later(Pending<R>),
    /// The connection's next requests wait. It is dropped if the client hangs up.
    Parked(Pending<R>),
    /// For a handler that has used the [`Responder`] itself.
    Raw(Result<Reply, Hangup>),
}

impl<R> From<R> for Answer<R> {
    fn from(response: R) -> Self {
        Self::Now(response)
    }
}

impl<R> Answer<R> {
    pub fn later(response: impl Future<Output = R> + Send + 'static) -> Self {
        Self::Later(Box::pin(response))
    }

    pub fn parked(response: impl Future<Output = R> + Send + 'static) -> Self {
        Self::Parked(Box::pin(response))
    }
}

impl<'a> Call<'a> {
    pub fn new(
        api: &'a Arc<Api>,
        session: &'a Session,
        entry: &'static Entry,
        head: RequestHead,
    ) -> Self {
        let responder = Responder { entry, head, started: Instant::now() };
        Self { api, session, version: head.version, client_id: None, responder }
    }

    pub fn caller(&self) -> &Caller {
        &self.session.caller
    }

    /// The request, and a reservation for what it grew to.
    pub fn decode<R: Request>(&mut self, frame: Bytes) -> Result<(R, Reservation), Hangup> {
        let name = self.responder.entry.meter.name();
        let decoded = decode_request::<R>(frame, self.version).map_err(|cause| {
            Hangup::because(format_args!("malformed {name} v{}: {cause}", self.version))
        })?;
        self.client_id = decoded.client_id;
        let memory = self.api.budget(self.session).charge(decoded.elements * ELEMENT_BYTES);
        Ok((decoded.body, memory))
    }

    pub fn reply<R>(&self, answer: Answer<R>) -> Result<Reply, Hangup>
    where
        R: Encodable + HeaderVersion + Outcomes + 'static,
    {
        let responder = self.responder;
        let finish =
            |pending: Pending<R>| Box::pin(async move { responder.encode(&pending.await) });
        match answer {
            Answer::Now(response) => responder.encode(&response).map(Reply::Now),
            Answer::Later(pending) => Ok(Reply::Later(finish(pending))),
            Answer::Parked(pending) => Ok(Reply::Parked(finish(pending))),
            Answer::Raw(reply) => reply,
        }
    }
}

/// What it takes to answer a request, after the request itself is gone.
#[derive(Clone, Copy)]
pub(crate) struct Responder {
    entry: &'static Entry,
    pub head: RequestHead,
    started: Instant,
}

impl Responder {
    fn encode<R: Encodable + HeaderVersion + Outcomes>(
        self,
        response: &R,
    ) -> Result<Response, Hangup> {
        self.record(response.error_codes());
        let encoded = encode_response(self.head.correlation_id, self.head.version, response);
        encoded.map(Response::from).map_err(Hangup::because)
    }

    /// Counts the request as served.
    pub fn record(self, error_codes: impl Iterator<Item = i16>) {
        self.entry.meter.record(self.head.version, self.started.elapsed(), error_codes);
    }
}
