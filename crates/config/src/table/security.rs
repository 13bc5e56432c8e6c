//! The keys of TLS, logins, ACLs, quotas and limits. One is refused if ignoring it would let in what
//! Kafka keeps out.

use crate::key::Check::{self, Custom, OneOf};
use crate::key::Effect::{self, Refused};
use crate::key::Key;
use crate::key::Kind::{Boolean, Class, Int, List, Long, Password, String};

const INT_MAX: &str = "2147483647";
const NO_PLUG_INS: Effect = Refused("Klamm cannot run Java plug-ins");
const MECHANISMS: Check =
    OneOf(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"]);
const STORE_TYPES: Check =
    Custom("JKS, PKCS12 or PEM", |kind| crate::StoreType::named(kind).is_some());

/// Whether a class is one of Kafka's own with this simple name, or none.
pub(super) fn is_kafkas(class: &str, names: &[&str]) -> bool {
    let name = class
        .strip_prefix("org.apache.kafka.common.security.")
        .and_then(|rest| rest.rsplit('.').next());
    class.is_empty() || name.is_some_and(|name| names.contains(&name))
}

pub(crate) const UNSECURED_HANDLER: &str = "OAuthBearerUnsecuredValidatorCallbackHandler";

keys! {
    // TLS

    KEYSTORE_LOCATION = Key::new("ssl.keystore.location", String).per_listener()
        .doc("The file with the node's private key and certificates. A change to it is taken up.");
    KEYSTORE_TYPE = Key::new("ssl.keystore.type", String).default("JKS").check(STORE_TYPES)
        .per_listener()
        .doc("The format of the key store. As in Java, JKS reads PKCS12 too.");
    KEYSTORE_PASSWORD = Key::new("ssl.keystore.password", Password).per_listener()
        .doc("The password of the key store.");
    KEY_PASSWORD = Key::new("ssl.key.password", Password).per_listener()
        .doc("The password of the private key, if it is not that of the key store.");
    KEYSTORE_KEY = Key::new("ssl.keystore.key", Password).per_listener()
        .doc("The private key in PEM, in place of a key store.");
    KEYSTORE_CHAIN = Key::new("ssl.keystore.certificate.chain", Password).per_listener()
        .doc("The certificates of ssl.keystore.key, in PEM.");
    ALLOW_NEW_SUBJECT = Key::new("ssl.allow.dn.changes", Boolean).default("false").per_listener()
        .doc("Whether a key store that is named at run time may have another subject.");
    ALLOW_FEWER_NAMES = Key::new("ssl.allow.san.changes", Boolean).default("false").per_listener()
        .doc("Whether a key store that is named at run time may lack a host name of the old one.");
    TRUSTSTORE_LOCATION = Key::new("ssl.truststore.location", String).per_listener()
        .doc("The file with the authorities that clients and other nodes are checked against; \
              the system's if unset. A change to it is taken up.");
    TRUSTSTORE_TYPE = Key::new("ssl.truststore.type", String).default("JKS").check(STORE_TYPES)
        .per_listener()
        .doc("The format of the trust store.");
    TRUSTSTORE_PASSWORD = Key::new("ssl.truststore.password", Password).per_listener()
        .doc("The password of the trust store.");
    TRUSTSTORE_CERTIFICATES = Key::new("ssl.truststore.certificates", Password).per_listener()
        .doc("The trusted certificates in PEM, in place of a trust store.");
    CLIENT_AUTH = Key::new("ssl.client.auth", String).default("none").per_listener()
        .check(Custom("required, requested or none", |word| crate::ClientAuth::named(word).is_some()))
        .doc("Whether clients show certificates. A SASL_SSL listener heeds only a setting of its own.");
    TLS_VERSIONS = Key::new("ssl.enabled.protocols", List).default("TLSv1.2,TLSv1.3").per_listener()
        .check(OneOf(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]))
        .doc("The versions of TLS on offer. Those before 1.2 never are.");
    CIPHER_SUITES = Key::new("ssl.cipher.suites", List).default("").per_listener()
        .doc("The cipher suites on offer, by their standard names; all that Klamm has if unset.");
    ENDPOINT_IDENTIFICATION = Key::new("ssl.endpoint.identification.algorithm", String)
        .default("https").per_listener()
        .check(Custom("https, or nothing", |word| word.is_empty() || word.eq_ignore_ascii_case("https")))
        .doc("Whether another node's certificate must name the host that was dialled.");
    CERTIFICATE_RULES = Key::new("ssl.principal.mapping.rules", String).default("DEFAULT")
        .per_listener()
        .doc("How a certificate's subject becomes a user's name.");

    // Logins

    SASL_MECHANISMS = Key::new("sasl.enabled.mechanisms", List).default("GSSAPI").check(MECHANISMS)
        .per_listener()
        .doc("How clients of a SASL listener may log in.");
    JAAS_CONFIG = Key::new("sasl.jaas.config", Password).per_mechanism()
        .doc("A mechanism's users or keytab, and what the node itself logs in with.");
    SCRAM_SEEDS = Key::new("sasl.scram.initial.users", Password)
        .doc("The SCRAM users that a new cluster starts with, as name:password with commas between them.");
    INTER_BROKER_PROTOCOL = Key::new("security.inter.broker.protocol", String).default("PLAINTEXT")
        .check(Custom("PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", |word| {
            crate::listeners::protocol_named(word).is_some()
        }))
        .doc("The protocol between brokers, and the name of the listener that they use.");
    INTER_BROKER_MECHANISM = Key::new("sasl.mechanism.inter.broker.protocol", String)
        .default("GSSAPI").check(MECHANISMS)
        .doc("How a broker logs in to other brokers.");
    CONTROLLER_MECHANISM = Key::new("sasl.mechanism.controller.protocol", String)
        .default("GSSAPI").check(MECHANISMS)
        .doc("How a node logs in to controllers.");
    SESSION_LIFETIME = Key::new("connections.max.reauth.ms", Long).default("0").per_mechanism()
        .doc("How long a login lasts before it must be repeated; 0 means for ever, or until a \
              token expires.");
    FAILED_LOGIN_DELAY = Key::new("connection.failed.authentication.delay.ms", Int)
        .default("100").min(0)
        .doc("How long the answer to a failed login is held back.");
    LOGIN_TIMEOUT = Key::new("connections.max.login.ms", Long).default("10000").min(1)
        .doc("How long a connection has for its TLS handshake, and then for its login.");
    LOGIN_BYTES_MAX = Key::new("sasl.server.max.receive.size", Int).default("524288").min(1)
        .per_listener()
        .doc("The largest request before a login.");
    KERBEROS_SERVICE = Key::new("sasl.kerberos.service.name", String).per_listener()
        .doc("The service that other nodes have their Kerberos principals under.");
    KERBEROS_RULES = Key::new("sasl.kerberos.principal.to.local.rules", List).default("DEFAULT")
        .verbatim().per_listener()
        .doc("How a Kerberos principal becomes a user's name.");
    JWKS_URL = Key::new("sasl.oauthbearer.jwks.endpoint.url", String).per_mechanism()
        .doc("The https, http or file URL of the keys that tokens are signed with.");
    JWKS_REFRESH = Key::new("sasl.oauthbearer.jwks.endpoint.refresh.ms", Long).default("3600000")
        .min(1).per_mechanism()
        .doc("How often those keys are fetched again.");
    TOKEN_AUDIENCE = Key::new("sasl.oauthbearer.expected.audience", List).default("").per_mechanism()
        .doc("A token must be meant for one of these.");
    TOKEN_ISSUER = Key::new("sasl.oauthbearer.expected.issuer", String).per_mechanism()
        .doc("Who a token must be from.");
    ANY_AUDIENCE = Key::new("sasl.oauthbearer.allow.unverified.audience", Boolean).default("false")
        .per_mechanism()
        .doc("Whether the expected audience may be left out, which lets in tokens for any.");
    ANY_ISSUER = Key::new("sasl.oauthbearer.allow.unverified.issuer", Boolean).default("false")
        .per_mechanism()
        .doc("Whether the expected issuer may be left out, which lets in tokens from any.");
    TOKEN_CLOCK_SKEW = Key::new("sasl.oauthbearer.clock.skew.seconds", Int).default("30").min(0)
        .per_mechanism()
        .doc("How far the issuer's clock may differ from the node's.");
    TOKEN_SUBJECT = Key::new("sasl.oauthbearer.sub.claim.name", String).default("sub").per_mechanism()
        .doc("The claim that holds the user's name.");
    TOKEN_URL = Key::new("sasl.oauthbearer.token.endpoint.url", String).per_mechanism()
        .doc("Where a node gets the token that it logs in to other nodes with.");
    OAUTH_CLIENT_ID = Key::new("sasl.oauthbearer.client.credentials.client.id", String).per_mechanism()
        .doc("Who the node is to the token endpoint, if sasl.jaas.config has no clientId.");
    OAUTH_CLIENT_SECRET = Key::new("sasl.oauthbearer.client.credentials.client.secret", Password)
        .per_mechanism()
        .doc("Its secret there, if sasl.jaas.config has no clientSecret.");
    OAUTH_SCOPE = Key::new("sasl.oauthbearer.scope", String).per_mechanism()
        .doc("The scope that it asks for, if sasl.jaas.config has none.");
    SERVER_HANDLER = Key::new("sasl.server.callback.handler.class", Class).per_mechanism()
        .check(Custom("Kafka's own handler for the mechanism, since Klamm cannot run Java plug-ins", |class| {
            let own = ["OAuthBearerValidatorCallbackHandler", "PlainServerCallbackHandler", UNSECURED_HANDLER];
            is_kafkas(class, &own)
        }))
        .doc("Only OAuthBearerUnsecuredValidatorCallbackHandler has an effect: a listener on loopback then takes unsigned tokens.");
    LOGIN_HANDLER = Key::new("sasl.login.callback.handler.class", Class).per_mechanism()
        .check(Custom("Kafka's OAuthBearerLoginCallbackHandler, since Klamm cannot run Java plug-ins", |class| {
            is_kafkas(class, &["OAuthBearerLoginCallbackHandler"])
        }))
        .doc("Accepted for the sake of Kafka's files.");
    TOKEN_VALIDATOR = Key::new("sasl.oauthbearer.jwt.validator.class", Class).per_mechanism()
        .default("org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator")
        .check(Custom("Kafka's DefaultJwtValidator, since Klamm cannot run Java plug-ins", |class| {
            is_kafkas(class, &["DefaultJwtValidator", "BrokerJwtValidator"])
        }))
        .doc("Accepted for the sake of Kafka's files.");

    // Rights

    AUTHORIZER = Key::new("authorizer.class.name", String).default("")
        .check(Custom("org.apache.kafka.metadata.authorizer.StandardAuthorizer, or nothing", |class| {
            ["", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"].contains(&class)
        }))
        .doc("Turns ACLs on. Without it, whoever can connect and log in may do everything.");
    SUPER_USERS = Key::new("super.users", String)
        .check(Custom("Type:name entries, with semicolons between them", |users| {
            users.split(';').all(|user| user.trim().is_empty() || user.contains(':'))
        }))
        .doc("The users that no ACL applies to. The nodes' own belong here.");
    ALLOW_WITHOUT_ACLS = Key::new("allow.everyone.if.no.acl.found", Boolean).default("false")
        .doc("Whether everybody may use a resource that has no ACL.");
    AUDIT_LOG = Key::new("audit.log.path", String)
        .doc("The file for failed logins, denials and administrative changes; the node's log if unset.");

    // Delegation tokens

    DELEGATION_KEY = Key::new("delegation.token.secret.key", Password)
        .doc("Turns delegation tokens on. Every broker needs the same, and a new one ends all tokens.");
    DELEGATION_LIFETIME = Key::new("delegation.token.max.lifetime.ms", Long).default("604800000")
        .min(1)
        .doc("How long a token can be kept alive by renewing it. The controller's value counts.");
    DELEGATION_RENEWAL = Key::new("delegation.token.expiry.time.ms", Long).default("86400000").min(1)
        .doc("How long a token lasts unless it is renewed. The controller's value counts.");
    DELEGATION_SWEEP = Key::new("delegation.token.expiry.check.interval.ms", Long)
        .default("3600000").min(1)
        .doc("How often the controller removes the tokens that have expired.");

    // Quotas and limits

    QUOTA_WINDOWS = Key::new("quota.window.num", Int).default("11").min(1)
        .doc("For how many windows a client can save its quota up.");
    QUOTA_WINDOW = Key::new("quota.window.size.seconds", Int).default("1").min(1)
        .doc("The length of those windows.");
    MUTATION_WINDOWS = Key::new("controller.quota.window.num", Int).default("11").min(1)
        .doc("The same for the quota of partitions created and deleted.");
    MUTATION_WINDOW = Key::new("controller.quota.window.size.seconds", Int).default("1").min(1)
        .doc("The length of those windows.");
    CONNECTIONS_MAX = Key::new("max.connections", Int).default(INT_MAX).min(0).per_listener()
        .doc("The most connections in all, or to one listener. The clients' share of open files also applies.");
    CONNECTIONS_PER_IP = Key::new("max.connections.per.ip", Int).default(INT_MAX).min(0)
        .doc("The most connections from one address.");
    CONNECTIONS_BY_IP = Key::new("max.connections.per.ip.overrides", String).default("")
        .check(Custom("host:count entries, with commas between them", |entries| {
            crate::limits::parse_overrides(entries).is_some()
        }))
        .doc("Other limits for some addresses or hosts.");
    CONNECTION_RATE = Key::new("max.connection.creation.rate", Int).default(INT_MAX).min(0)
        .per_listener()
        .doc("The most new connections a second, in all or to one listener.");
    BATCH_BYTES_MAX = Key::new("max.decompressed.batch.bytes", Int).default("104857600")
        .check(Check::Between(1 << 16, 100 << 20))
        .doc("The most that a producer's batch may hold once it is decompressed.");
    NEW_PARTITIONS_MAX = Key::new("max.partitions.per.request", Int).default("100000").min(1)
        .doc("The most partitions that one request can create.");
    PARTITIONS_MAX = Key::new("max.partitions", Int).default("1000000").min(1)
        .doc("The most partitions in the cluster, unless the new ones are an internal topic's.");

    // Plug-ins

    PRINCIPAL_BUILDER = Key::new("principal.builder.class", Class).effect(NO_PLUG_INS).per_listener()
        .default("org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder")
        .doc("The plug-in that names the user behind a connection.");
    TLS_ENGINE = Key::new("ssl.engine.factory.class", Class).effect(NO_PLUG_INS).per_listener()
        .doc("The plug-in that sets TLS up.");
    TLS_PROVIDER = Key::new("ssl.provider", String).effect(NO_PLUG_INS).per_listener()
        .doc("The Java provider of TLS.");
    LOGIN_CLASS = Key::new("sasl.login.class", Class).effect(NO_PLUG_INS).per_mechanism()
        .doc("The plug-in that logs the node in.");
    CLIENT_HANDLER = Key::new("sasl.client.callback.handler.class", Class).effect(NO_PLUG_INS)
        .per_mechanism()
        .doc("The plug-in that supplies the node's credentials.");
    QUOTA_CALLBACK = Key::new("client.quota.callback.class", Class).effect(NO_PLUG_INS)
        .doc("The plug-in that decides on quotas.");
    CREATE_TOPIC_POLICY = Key::new("create.topic.policy.class.name", Class).effect(NO_PLUG_INS)
        .doc("The plug-in that may veto a new topic.");
    ALTER_CONFIG_POLICY = Key::new("alter.config.policy.class.name", Class).effect(NO_PLUG_INS)
        .doc("The plug-in that may veto a change of settings.");
    CONFIG_PROVIDERS = Key::new("config.providers", List).default("")
        .effect(Refused("Klamm expands no variables, so values must be written out"))
        .doc("The plug-ins that fetch values from elsewhere.");
}

/// The keys of a key store and of a trust store.
pub const STORES: &[&Key] = &[
    KEYSTORE_LOCATION,
    KEYSTORE_TYPE,
    KEYSTORE_PASSWORD,
    KEY_PASSWORD,
    KEYSTORE_KEY,
    KEYSTORE_CHAIN,
    TRUSTSTORE_LOCATION,
    TRUSTSTORE_TYPE,
    TRUSTSTORE_PASSWORD,
    TRUSTSTORE_CERTIFICATES,
];
