//! Just enough HTTP to read the probes and the metrics.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::wait::patience;

#[derive(Debug)]
pub struct HttpReply {
    pub status: u16,
    pub body: String,
}

/// Asks with HTTP/1.0, so that the body is never chunked and ends with the connection.
pub(crate) fn get(address: SocketAddr, path: &str) -> HttpReply {
    let mut stream = TcpStream::connect(address).expect("connect to the HTTP listener");
    stream.set_read_timeout(Some(patience())).unwrap();
    let request = format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).expect("an HTTP reply");
    let (head, body) = reply.split_once("\r\n\r\n").expect("an HTTP head");
    let status = head.split(' ').nth(1).and_then(|code| code.parse().ok());
    HttpReply { status: status.expect("an HTTP status"), body: body.to_owned() }
}

/// One scrape of `/metrics`.
pub struct Metrics(Vec<Sample>);

struct Sample {
    /// The name and the labels, as the page has them.
    series: String,
    name: String,
    labels: BTreeMap<String, String>,
    value: f64,
}

impl Metrics {
    pub(crate) fn parse(page: &str) -> Self {
        let lines = page.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let parse = |line| Sample::parse(line).unwrap_or_else(|| panic!("bad sample: {line}"));
        Self(lines.map(parse).collect())
    }

    /// The sum of the samples called `name` that have all of `labels`; `None` if there are none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has = |sample: &Sample, &(label, wanted): &(&str, &str)| {
            sample.labels.get(label).is_some_and(|value| value == wanted)
        };
        self.0
            .iter()
            .filter(|sample| sample.name == name && labels.iter().all(|label| has(sample, label)))
            .map(|sample| sample.value)
            .reduce(|sum, value| sum + value)
    }

    /// The series that stand in for kafka_exporter's, each with its value.
    pub fn exported(&self) -> impl Iterator<Item = (&str, f64)> {
        let prefixes = ["kafka_broker", "kafka_topic_", "kafka_consumergroup_"];
        (self.0.iter())
            .filter(move |sample| prefixes.iter().any(|prefix| sample.name.starts_with(prefix)))
            .map(|sample| (&*sample.series, sample.value))
    }
}

impl Sample {
    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let labels = labels.trim_end_matches("\"}").split("\",");
        let labels = labels.filter_map(|label| label.split_once("=\""));
        Some(Self {
            series: series.to_owned(),
            name: name.to_owned(),
            labels: labels.map(|(label, value)| (label.to_owned(), value.to_owned())).collect(),
            value: value.parse().ok()?,
        })
    }
}
