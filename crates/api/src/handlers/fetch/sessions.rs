//! Fetch sessions (KIP-227): the broker remembers a reader's partitions, so that requests and
//! replies name only those that changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_protocol::ErrorCode;
use klamm_protocol::messages::FetchRequest;
use klamm_security::Principal;
use parking_lot::Mutex;

use super::interest::Interest;

const NO_SESSION: i32 = 0;
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;
/// A reader that dies leaves its session behind. After this long without a fetch, the next new
/// session ends it.
const STALE_AFTER: Duration = Duration::from_secs(120);
/// Over all sessions. Beyond it, readers send full requests.
const REMEMBERED_PARTITIONS_MAX: usize = 500_000;

#[derive(Default)]
pub(crate) struct Sessions(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    sessions: HashMap<i32, Session>,
    /// The sum of their `weight`.
    weight: usize,
}

struct Session {
    next_epoch: i32,
    terms: Terms,
    last_used: Instant,
    weight: usize,
    /// `None` while a fetch has it.
    interest: Option<Interest>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Terms {
    pub by_id: bool,
    pub is_follower: bool,
    /// To anybody else, the session does not exist.
    pub owner: Principal,
}

/// A reader's partitions for the length of one fetch. They go back to its session, if it has one.
pub(super) struct Lease {
    pub session_id: i32,
    /// Whether the reply must name every partition.
    pub is_full: bool,
    pub interest: Interest,
    /// A fetch that is dropped halfway leaves `interest` incomplete, which ends the session.
    pub is_answered: bool,
    table: Arc<Mutex<Table>>,
}

impl Sessions {
    pub(super) fn lease(
        &self,
        request: &FetchRequest,
        terms: &Terms,
        slots: usize,
    ) -> Result<Lease, ErrorCode> {
        let is_full = [OPENING_EPOCH, CLOSING_EPOCH].contains(&request.session_epoch);
        let mut session_id = request.session_id;
        let mut interest = Interest::default();
        if !is_full {
            interest = self.0.lock().resume(session_id, request.session_epoch, terms)?;
        } else if session_id != NO_SESSION {
            let _closed =
                self.0.lock().close(std::mem::replace(&mut session_id, NO_SESSION), terms);
        }
        interest.update(request, terms.by_id, is_full);
        if request.session_epoch == OPENING_EPOCH && !interest.has_illegal_name {
            session_id = self.0.lock().open(terms, interest.slots.len(), slots, Instant::now());
        } else if !is_full && (interest.is_empty() || interest.has_illegal_name) {
            let _closed = self.0.lock().remove(std::mem::replace(&mut session_id, NO_SESSION));
        }
        Ok(Lease { session_id, is_full, interest, is_answered: false, table: self.0.clone() })
    }
}

impl Table {
    fn resume(&mut self, id: i32, epoch: i32, terms: &Terms) -> Result<Interest, ErrorCode> {
        let own = self.sessions.get_mut(&id).filter(|session| session.terms.owner == terms.owner);
        let session = own.ok_or(ErrorCode::FetchSessionIdNotFound)?;
        if session.next_epoch != epoch {
            return Err(ErrorCode::InvalidFetchSessionEpoch);
        }
        if session.terms.by_id != terms.by_id {
            return Err(ErrorCode::FetchSessionTopicIdError);
        }
        let interest = session.interest.take_if(|_| session.terms == *terms);
        let interest = interest.ok_or(ErrorCode::InvalidFetchSessionEpoch)?;
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        session.last_used = Instant::now();
        Ok(interest)
    }

    /// Followers get a session at a consumer's expense if need be.
    fn open(&mut self, terms: &Terms, weight: usize, slots: usize, now: Instant) -> i32 {
        let is_stale = |_: &i32, session: &mut Session| now - session.last_used > STALE_AFTER;
        self.weight -= self.sessions.extract_if(is_stale).map(|(_, it)| it.weight).sum::<usize>();
        while self.sessions.len() >= slots || self.weight + weight > REMEMBERED_PARTITIONS_MAX {
            let victim = (self.sessions.iter().filter(|_| terms.is_follower))
                .min_by_key(|(_, session)| (session.terms.is_follower, session.last_used));
            let Some((&victim, _)) = victim else { return NO_SESSION };
            self.remove(victim);
        }
        let unused = |id: &i32| !self.sessions.contains_key(id);
        let id = std::iter::repeat_with(|| fastrand::i32(1..)).find(unused).unwrap_or(NO_SESSION);
        self.sessions.insert(
            id,
            Session { next_epoch: 1, terms: terms.clone(), last_used: now, weight, interest: None },
        );
        self.weight += weight;
        id
    }

    fn close(&mut self, id: i32, terms: &Terms) -> Option<Session> {
        self.sessions.get(&id).filter(|session| session.terms.owner == terms.owner)?;
        self.remove(id)
    }

    fn remove(&mut self, id: i32) -> Option<Session> {
        self.sessions.remove(&id).inspect(|session| self.weight -= session.weight)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.session_id == NO_SESSION {
            return;
        }
        let table = &mut *self.table.lock();
        let Some(session) = table.sessions.get_mut(&self.session_id) else { return };
        let weight = self.interest.slots.len();
        table.weight = table.weight - session.weight + weight;
        session.weight = weight;
        if !self.is_answered || table.weight > REMEMBERED_PARTITIONS_MAX {
            table.remove(self.session_id);
        } else {
            session.interest = Some(std::mem::take(&mut self.interest));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_session_ends_abandoned_ones_although_there_is_room() {
        let terms = Terms { by_id: true, is_follower: true, owner: Principal::anonymous() };
        let (mut table, start) = (Table::default(), Instant::now());
        let mut open = |weight, after| table.open(&terms, weight, 1000, start + after);
        let ids = [open(1, Duration::ZERO), open(2, STALE_AFTER), open(4, STALE_AFTER * 3 / 2)];
        assert_eq!(ids.map(|id| table.sessions.contains_key(&id)), [false, true, true]);
        assert_eq!(table.weight, 6);
    }
}
