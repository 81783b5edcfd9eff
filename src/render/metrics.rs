//! Writes Prometheus' text format.

use std::collections::BTreeMap;

/// Samples by metric, so that each metric's lines stand together under one heading.
#[derive(Default)]
pub struct Metrics(BTreeMap<Metric, BTreeMap<String, f64>>);

/// A name and its help. A name that ends in `_total` is a counter.
pub type Metric = (&'static str, &'static str);

impl Metrics {
    pub fn add(&mut self, metric: Metric, labels: &[(&str, &str)], value: impl Into<f64>) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let labels: Vec<String> =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        *self.0.entry(metric).or_default().entry(labels).or_default() += value.into();
    }
}

impl std::fmt::Display for Metrics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for ((name, help), samples) in &self.0 {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
            samples.iter().try_for_each(|(labels, value)| writeln!(f, "{name}{labels} {value}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn like_samples_add_up_and_labels_stay_text() {
        let mut metrics = super::Metrics::default();
        (0..2).for_each(|_| metrics.add(("a_total", "Help."), &[("l", "\"\n\\")], 1));
        let expected = "# HELP a_total Help.\n# TYPE a_total counter\na_total{l=\"\\\"\\n\\\\\"} 2\n";
        assert_eq!(metrics.to_string(), expected);
    }
}
