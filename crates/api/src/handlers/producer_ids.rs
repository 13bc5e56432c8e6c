//! InitProducerId.

use std::ops::Range;

use klamm_metadata::request::AllocateProducerIds;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::{self, InitProducerIdRequest, InitProducerIdResponse};
use klamm_types::ProducerId;
use tokio::sync::Mutex;
use tokio::time::timeout_at;

use crate::call::Call;
use crate::control;
use crate::service::Api;

/// What is left of the block that the controller last gave this process.
#[derive(Default)]
pub(crate) struct ProducerIds(Mutex<Range<ProducerId>>);

pub(crate) async fn init(
    call: &Call<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let is_half_set = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    let id = if request.transactional_id.is_some() || is_half_set {
        Err(ErrorCode::InvalidRequest)
    } else {
        // Clients retry this one.
        next_id(call.api).await.ok_or(ErrorCode::CoordinatorLoadInProgress)
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(id) => response.with_producer_id(messages::ProducerId(id.0)).with_producer_epoch(0),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}

async fn next_id(api: &Api) -> Option<ProducerId> {
    let deadline = control::deadline(0);
    let mut block = timeout_at(deadline, api.producer_ids.0.lock()).await.ok()?;
    if block.is_empty() {
        *block = api.quorum.ask(AllocateProducerIds, deadline).await.ok()?.answer;
    }
    let id = block.start;
    block.start = id.next();
    Some(id)
}
