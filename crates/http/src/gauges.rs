//! Gauges that are written straight to the page. A recorder would spend far more on each of the
//! many series, and would take some of the backslashes in a user's text for escapes.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};

/// The series of one name, each with `N` labels.
pub struct Family<const N: usize> {
    pub name: &'static str,
    pub labels: [&'static str; N],
    pub help: &'static str,
}

/// The text of each family, by name.
#[derive(Default)]
pub struct Gauges(BTreeMap<&'static str, String>);

impl Gauges {
    /// Each combination of labels may be set once.
    pub fn set<const N: usize>(
        &mut self,
        family: &Family<N>,
        labels: [&dyn Display; N],
        value: f64,
    ) {
        let Family { name, help, .. } = family;
        // Prometheus keeps that suffix for histograms and summaries.
        let kind = if name.ends_with("_sum") { "untyped" } else { "gauge" };
        let heading = || format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        let text = self.0.entry(name).or_insert_with(heading);
        text.push_str(name);
        for (place, (label, value)) in family.labels.iter().zip(labels).enumerate() {
            _ = write!(text, "{}{label}=\"", if place == 0 { '{' } else { ',' });
            _ = write!(Escaping(text), "{value}");
            text.push_str(if place + 1 == N { "\"}" } else { "\"" });
        }
        _ = writeln!(text, " {value}");
    }

    pub(crate) fn append_to(self, page: &mut String) {
        page.extend(self.0.into_values());
    }
}

struct Escaping<'a>(&'a mut String);

impl Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            match character {
                '\n' => self.0.push_str("\\n"),
                '\\' | '"' => self.0.extend(['\\', character]),
                _ => self.0.push(character),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_stays_together_and_a_label_stays_text() {
        let lag = Family { name: "lag", labels: ["group", "partition"], help: "Behind." };
        let sum = Family { name: "lag_sum", labels: [], help: "In all." };
        let (mut gauges, mut page) = (Gauges::default(), String::new());
        gauges.set(&lag, [&"a\\\\b\"}\n", &0], 1.5);
        gauges.set(&sum, [], 3.0);
        gauges.set(&lag, [&"", &1], -1.0);
        gauges.append_to(&mut page);
        let expected = [
            "# HELP lag Behind.",
            "# TYPE lag gauge",
            r#"lag{group="a\\\\b\"}\n",partition="0"} 1.5"#,
            r#"lag{group="",partition="1"} -1"#,
            "# HELP lag_sum In all.",
            "# TYPE lag_sum untyped",
            "lag_sum 3\n",
        ];
        assert_eq!(page, expected.join("\n"));
    }
}
