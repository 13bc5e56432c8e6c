//! From a frame, without its size prefix, to a request.

use bytes::{Buf, Bytes};

use crate::guard::{self, ELEMENTS_MAX};
use crate::{Request, StrBytes};

/// The start of a request's header, which is the same in every version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl RequestHead {
    pub(crate) const BYTES: usize = 8;

    pub fn parse(frame: &[u8]) -> Result<Self, DecodeError> {
        let mut head = frame.get(..Self::BYTES).ok_or(DecodeError::Truncated("RequestHeader"))?;
        Ok(Self {
            api_key: head.get_i16(),
            version: head.get_i16(),
            correlation_id: head.get_i32(),
        })
    }
}

/// Its strings and records are slices of the frame, so lasting state must copy them.
#[derive(Clone, Debug, PartialEq)]
pub struct Decoded<R> {
    pub client_id: Option<StrBytes>,
    pub body: R,
    /// The body takes at most this many times [`ELEMENT_BYTES`](crate::ELEMENT_BYTES) of heap.
    pub elements: usize,
}

/// Names fields as Kafka's schemas do, and never quotes the peer's text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("version {version} of API {api_key} is not supported")]
    Unsupported { api_key: i16, version: i16 },
    #[error("the request ends within {0}")]
    Truncated(&'static str),
    #[error("{0} has a negative length")]
    NegativeLength(&'static str),
    #[error("{field} claims {claimed} items, and a request may hold {ELEMENTS_MAX} in all")]
    TooManyElements { field: &'static str, claimed: usize },
    #[error("the request has too many unknown tagged fields")]
    TooManyTags,
    #[error("this version of the request cannot have {0}")]
    NotInVersion(&'static str),
    /// A string is not UTF-8, or a required field is null.
    #[error("the request has an invalid value: {0}")]
    Value(String),
}

/// Decodes a frame whose [`RequestHead`] names `R` and `version`. Ignores bytes after the body.
pub fn decode_request<R: Request>(
    mut frame: Bytes,
    version: i16,
) -> Result<Decoded<R>, DecodeError> {
    let outline = guard::walk::<R>(&frame, version)?;
    let client_id = outline.client_id.map(|range| lossy_text(frame.slice(range)));
    frame.truncate(outline.body.end);
    frame.advance(outline.body.start);
    let body = R::decode(&mut frame, version).map_err(|e| DecodeError::Value(e.to_string()))?;
    Ok(Decoded { client_id, body, elements: outline.elements })
}

/// Kafka serves a client whatever the encoding of its id.
fn lossy_text(bytes: Bytes) -> StrBytes {
    StrBytes::from_utf8(bytes.clone())
        .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned().into())
}

#[cfg(test)]
mod tests;
