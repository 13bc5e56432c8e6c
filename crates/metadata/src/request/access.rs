//! Requests about ACLs, SCRAM credentials and quotas.

use std::collections::BTreeMap;

use klamm_types::ScramHash;
use serde::{Deserialize, Serialize};

use crate::acl::{Acl, AclFilter};
use crate::{Credential, QuotaEntity, QuotaKind, Rate};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreateAcls(pub Vec<Acl>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeleteAcls(pub Vec<AclFilter>);

/// For each user, the credentials to set, or else to delete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterCredentials(pub Vec<(String, BTreeMap<ScramHash, Option<Credential>>)>);

/// For each entity, the quotas to set, or else to delete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterQuotas {
    pub entities: Vec<(QuotaEntity, BTreeMap<QuotaKind, Option<Rate>>)>,
    pub validate_only: bool,
}
