//! The keys of a client's properties file.

use super::security::*;
use crate::key::Check::Custom;
use crate::key::Key;
use crate::key::Kind::{Class, Int, List, Long, String};

keys! {
    BOOTSTRAP_SERVERS = Key::new("bootstrap.servers", List).default("localhost:9092")
        .doc("The brokers to ask first.");
    PROTOCOL = Key::new("security.protocol", String).default("PLAINTEXT")
        .check(INTER_BROKER_PROTOCOL.check)
        .doc("The protocol of their listeners.");
    MECHANISM = Key::new("sasl.mechanism", String).default("GSSAPI")
        .check(INTER_BROKER_MECHANISM.check)
        .doc("How to log in.");
    TOKEN_RETRIEVER = Key::new("sasl.oauthbearer.jwt.retriever.class", Class)
        .check(Custom("Kafka's retriever for client credentials or for a file", |class| {
            is_kafkas(class, &["DefaultJwtRetriever", "ClientCredentialsJwtRetriever", "FileJwtRetriever"])
        }))
        .doc("Accepted for the sake of Kafka's files. The token's URL decides.");
    CONNECT_TIMEOUT = Key::new("socket.connection.setup.timeout.ms", Long).default("10000").min(1)
        .doc("How long a broker has for each step of connecting and logging in.");
    REQUEST_TIMEOUT = Key::new("request.timeout.ms", Int).default("40000").min(1)
        .doc("How long a broker has to answer. It may itself wait 30 s for the controller.");
    RETRY_TIMEOUT = Key::new("default.api.timeout.ms", Int).default("60000").min(0)
        .doc("For how long a request is tried again, once the cluster has been found.");
}

/// Those that a client has in common with a node, besides [`STORES`].
pub const SHARED: &[&Key] = &[
    TLS_VERSIONS,
    CIPHER_SUITES,
    ENDPOINT_IDENTIFICATION,
    JAAS_CONFIG,
    KERBEROS_SERVICE,
    TOKEN_URL,
    OAUTH_CLIENT_ID,
    OAUTH_CLIENT_SECRET,
    OAUTH_SCOPE,
    LOGIN_HANDLER,
    TLS_ENGINE,
    TLS_PROVIDER,
    LOGIN_CLASS,
    CLIENT_HANDLER,
    CONFIG_PROVIDERS,
];
