//! A properties file as Kafka's clients and tools take it, for the command line.

use std::path::Path;
use std::time::Duration;

use klamm_types::{HostPort, Mechanism};

use crate::error::suggestion;
use crate::key::Key;
use crate::listeners::protocol_named;
use crate::sources::{Entries, trim};
use crate::table::client::*;
use crate::table::security::STORES;
use crate::values::Values;
use crate::{Login, SettingError, Sources, TlsSettings, Warning, sasl, table, tls};

#[derive(Clone, Debug, PartialEq)]
pub struct ClientSettings {
    /// Not empty.
    pub bootstrap: Vec<HostPort>,
    pub tls: Option<TlsSettings>,
    pub login: Option<Login>,
    pub connect_timeout: Duration,
    pub request_timeout: Duration,
    pub retry_timeout: Duration,
}

impl ClientSettings {
    /// The warnings may explain an error, so they are given with one too.
    pub fn load(file: Option<&Path>, warnings: &mut Vec<Warning>) -> Result<Self, SettingError> {
        let entries =
            Sources { file: file.map(Path::to_owned), ..Sources::default() }.read(warnings)?;
        let origin_of = |key: &str| entries.get(key)?.origin.clone();
        Self::from_entries(&entries, warnings).map_err(|error| match error {
            // A stray backslash makes the next line, with its password, part of any value.
            SettingError::Value { key, fix, .. } => {
                SettingError::Value { origin: origin_of(&key), value: None, key, fix }
            }
            other => other,
        })
    }

    fn from_entries(entries: &Entries, warnings: &mut Vec<Warning>) -> Result<Self, SettingError> {
        let keys = [KEYS, STORES, SHARED].concat();
        let mut values = Values::default();
        for (name, entry) in entries {
            match table::find(&keys, name) {
                Some(key) => values.set(name, key, &entry.value)?,
                None => {
                    warnings.push(Warning { origin: entry.origin.clone(), ..unknown(&keys, name) })
                }
            }
        }
        let lookup = values.for_broker();
        let protocol = protocol_named(&lookup.get::<String>(PROTOCOL));
        let protocol = protocol.expect("the table admits only protocols");
        let is_idle = |name: &&str| {
            name.starts_with("ssl.") && !protocol.has_tls()
                || name.starts_with("sasl.") && !protocol.has_sasl()
        };
        warnings.extend(values.names().filter(is_idle).map(|name| Warning {
            origin: entries[name].origin.clone(),
            ..Warning::new(name, format!("is ignored with {}={}", PROTOCOL.name, protocol.name()))
        }));

        let bootstrap = lookup.list(BOOTSTRAP_SERVERS);
        let bootstrap: Option<Vec<_>> = bootstrap.iter().map(|it| bootstrap_address(it)).collect();
        let bootstrap = bootstrap.filter(|addresses| !addresses.is_empty()).ok_or_else(|| {
            lookup.error(BOOTSTRAP_SERVERS, "write host:port, with commas between several")
        })?;
        let mechanism = Mechanism::named(&lookup.get::<String>(MECHANISM));
        let mechanism = mechanism.expect("the table admits only mechanisms");
        let tls = protocol.has_tls().then(|| tls::read(lookup, protocol, false));
        let login = protocol.has_sasl().then(|| sasl::read_login(lookup, None, mechanism));
        Ok(Self {
            bootstrap,
            tls: tls.transpose()?,
            login: login.transpose()?,
            connect_timeout: lookup.duration(CONNECT_TIMEOUT),
            request_timeout: lookup.duration(REQUEST_TIMEOUT),
            retry_timeout: lookup.duration(RETRY_TIMEOUT),
        })
    }
}

/// As in Kafka, a listener's name may come first, and says nothing about security.
pub fn bootstrap_address(text: &str) -> Option<HostPort> {
    let text = trim(text);
    let address: HostPort = text.split_once("://").map_or(text, |(_, rest)| rest).parse().ok()?;
    (!address.host.is_empty()).then_some(address)
}

fn unknown(keys: &[&'static Key], name: &str) -> Warning {
    let nearest = table::nearest(keys, name);
    let is_in_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let looks_like_key = name.contains('.') && name.chars().all(|c| is_in_word(c) || c == '.');
    if nearest.is_some() || looks_like_key {
        return Warning::new(
            name,
            format!("is ignored: it means nothing here{}", suggestion(nearest)),
        );
    }
    // It may be a line of a private key, or a password.
    Warning::new("text", "is ignored: it sets nothing here; does the line before it lack a \\?")
}
