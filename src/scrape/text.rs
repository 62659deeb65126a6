//! Finds a few series in a page of Prometheus text, and passes over the rest.

use std::str::FromStr;

/// No real figure is larger, and sums and squares of these stay finite.
const MAX_VALUE: f64 = 1e30;

/// `name` or `name{label=value,…}`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Spec {
    name: String,
    labels: Vec<(String, String)>,
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |name: &&str| {
            !name.is_empty()
                && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_:".contains(&it))
        };
        let parse = || {
            let (name, labels) = text.trim().split_once('{').unwrap_or((text, "}"));
            let pair = |pair: &str| {
                let (label, value) = pair.split_once('=')?;
                Some((
                    Some(label.trim()).filter(is_name)?.into(),
                    value.trim().trim_matches('"').into(),
                ))
            };
            let pairs = labels.strip_suffix('}')?.split(',').filter(|pair| !pair.trim().is_empty());
            Some(Self {
                name: Some(name.trim()).filter(is_name)?.into(),
                labels: pairs.map(pair).collect::<Option<_>>()?,
            })
        };
        parse().ok_or_else(|| format!("has `{text}`, which is not `name` or `name{{label=value}}`"))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample<'a> {
    labels: Labels<'a>,
    pub(super) value: f64,
}

/// What follows the opening brace.
#[derive(Clone, Copy, Debug)]
struct Labels<'a>(&'a str);

impl<'a> Iterator for Labels<'a> {
    type Item = (&'a str, &'a str);

    /// Values keep their escapes.
    fn next(&mut self) -> Option<Self::Item> {
        let text = Some(self.0.trim_start_matches([',', ' '])).filter(|it| !it.starts_with('}'))?;
        let (name, rest) = text.split_once('=')?;
        let (rest, mut escaped) = (rest.trim_start().strip_prefix('"')?, false);
        let length = rest.bytes().position(|byte| {
            let is_end = byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            is_end
        })?;
        self.0 = &rest[length + 1..];
        Some((name.trim_end(), &rest[..length]))
    }
}

impl<'a> Sample<'a> {
    /// `text` follows the metric's name. A value that is NaN or absurd says nothing.
    fn parse(text: &'a [u8]) -> Option<Self> {
        let mut rest = str::from_utf8(text).ok()?.trim_start();
        let labels = Labels(rest.strip_prefix('{').unwrap_or("}"));
        if rest.starts_with('{') {
            let mut end = labels;
            end.by_ref().for_each(drop);
            rest = end.0.trim_start_matches([',', ' ']).strip_prefix('}')?;
        }
        let value = rest
            .split_ascii_whitespace()
            .next()?
            .parse()
            .ok()
            .filter(|it: &f64| it.abs() <= MAX_VALUE)?;
        Some(Self { labels, value })
    }

    pub(super) fn label(&self, name: &str) -> Option<&'a str> {
        { self.labels }.find(|(it, _)| *it == name).map(|(_, value)| value)
    }
}

/// The samples that match each of `specs`.
pub(super) fn scan<'a>(page: &'a [u8], specs: &[Spec]) -> Vec<Vec<Sample<'a>>> {
    let mut found = vec![Vec::new(); specs.len()];
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', page).chain([page.len()]) {
        let line = &page[start..end];
        start = end + 1;
        for (Spec { name, labels }, samples) in specs.iter().zip(&mut found) {
            // Most lines are histograms' buckets, which the first test turns away.
            if matches!(line.get(name.len()), Some(b'{' | b' ' | b'\t'))
                && let Some(sample) = line.strip_prefix(name.as_bytes()).and_then(Sample::parse)
                && labels
                    .iter()
                    .all(|(name, value)| sample.label(name).unwrap_or_default() == value)
            {
                samples.push(sample);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use prometheus::{GaugeVec, Opts, Registry, TextEncoder};
    use proptest::prelude::*;

    use super::*;

    fn values(page: &str, spec: &str) -> Vec<f64> {
        scan(page.as_bytes(), &[spec.parse().unwrap()])[0].iter().map(|it| it.value).collect()
    }

    #[test]
    fn only_the_named_series_are_read() {
        let page = "# HELP a 9\na 1\r\nab 9\na_bucket{le=\"1\"} 9\na{x=\"y\",z=\"} \\\" 9\",} 2e0 1700000000\na {x=\"w\"}\t3\na NaN\na -1.1e30\na{x=\"cut 9\na{x=\"y\"} 4";
        assert_eq!(values(page, "a"), [1.0, 2.0, 3.0, 4.0]);
        assert_eq!(values(page, " a{x=y}"), [2.0, 4.0]);
        assert_eq!(values(page, r#"a{ x = "w", }"#), [3.0]);
        for bad in ["a{x}", "a{x=y", "a b", "{x=y}"] {
            assert!(bad.parse::<Spec>().is_err(), "{bad}");
        }
    }

    proptest! {
        #[test]
        fn any_label_that_a_real_encoder_writes_is_passed_over(label in "[a-z\"\\\\{},= \né]*", value: i32) {
            let (registry, gauge) = (Registry::new(), GaugeVec::new(Opts::new("m", "help"), &["a", "b"]).unwrap());
            registry.register(Box::new(gauge.clone())).unwrap();
            gauge.with_label_values(&[label.as_str(), "x"]).set(value.into());
            let page = TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
            prop_assert_eq!(values(&page, "m{b=x}"), [f64::from(value)]);
        }
    }
}
