//! Settings in environment variables, named as Kafka's container images name them.

use crate::table::broker::CLUSTER_ID;

/// Variables of Kafka's start scripts and images, without `KAFKA_`.
const NOT_SETTINGS: &[&str] = &["DEBUG", "HOME", "LOG", "OPTS", "VERSION"];
const NOT_SETTING_PREFIXES: &[&str] = &["JMX_", "LOG4J_", "TOOLS_LOG4J_"];

pub struct Variable<'a> {
    pub name: &'a str,
    pub key: String,
    pub value: &'a str,
}

/// The variables that are settings. Of two with the same key, the later one wins.
pub fn settings(environment: &[(String, String)]) -> Vec<Variable<'_>> {
    let mut variables: Vec<_> = environment
        .iter()
        .filter_map(|(name, value)| Some(Variable { name, key: key(name, value)?, value }))
        .collect();
    variables.sort_by_key(|variable| (variable.name.starts_with("KAFKA_CFG_"), variable.name));
    variables
}

fn key(name: &str, value: &str) -> Option<String> {
    if matches!(name, "CLUSTER_ID" | "KAFKA_KRAFT_CLUSTER_ID") {
        return (!value.is_empty()).then(|| CLUSTER_ID.name.into());
    }
    let rest = name.strip_prefix("KAFKA_")?;
    if is_for_scripts(rest) || is_service_link(name, value) {
        return None;
    }
    let rest = rest.strip_prefix("CFG_").unwrap_or(rest).to_ascii_lowercase();
    Some(rest.replace('_', ".").replace("...", "-").replace("..", "_"))
}

fn is_for_scripts(rest: &str) -> bool {
    NOT_SETTINGS.contains(&rest)
        || NOT_SETTING_PREFIXES.iter().any(|prefix| rest.starts_with(prefix))
        || rest.ends_with("_OPTS")
}

/// Kubernetes describes every service in variables, including those named `kafka` or `kafka-*`.
fn is_service_link(name: &str, value: &str) -> bool {
    let is_url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || name.ends_with("_PORT") && is_url
        || name.split("_PORT_").skip(1).any(starts_with_digit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_keys() {
        for (name, expected) in [
            ("KAFKA_LOG_DIRS", "log.dirs"),
            ("KAFKA_CFG_NODE_ID", "node.id"),
            ("KAFKA_A_B__C___D", "a.b_c-d"),
            ("KAFKA_PORT", "port"),
            ("KAFKA_SASL_KERBEROS_SERVICE_NAME", "sasl.kerberos.service.name"),
            ("CLUSTER_ID", "cluster.id"),
            ("KAFKA_CLUSTER_ID", "cluster.id"),
            ("KAFKA_KRAFT_CLUSTER_ID", "cluster.id"),
        ] {
            assert_eq!(key(name, "1").as_deref(), Some(expected));
        }
    }

    #[test]
    fn other_variables_are_skipped() {
        for (name, value) in [
            ("PATH", "/bin"),
            ("CLUSTER_ID", ""),
            ("KAFKA_OPTS", "-Dx"),
            ("KAFKA_HEAP_OPTS", "-Xmx1G"),
            ("KAFKA_JMX_PORT", "9999"),
            ("KAFKA_LOG4J_ROOT_LOGLEVEL", "WARN"),
            ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
            ("KAFKA_UI_PORT", "tcp://10.0.0.2:80"),
            ("KAFKA_PORT_9092_TCP_ADDR", "10.0.0.1"),
            ("KAFKA_SERVICE_HOST", "10.0.0.1"),
            ("KAFKA_HEADLESS_SERVICE_PORT_CLIENT", "9092"),
        ] {
            assert_eq!(key(name, value), None, "{name}");
        }
    }
}
