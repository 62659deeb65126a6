//! The format of an endpoints file.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use super::target::{Target, parse_port};
use crate::pool::Labels;
use crate::request::ModelName;
use crate::yaml::{Diagnostic, Source, unknown};

const FIELDS: [&str; 6] = ["name", "namespace", "address", "port", "labels", "models"];

#[derive(Debug)]
pub struct EndpointsFile {
    pub targets: Vec<Target>,
    /// Fields that were ignored.
    pub warnings: Vec<Diagnostic>,
}

#[derive(Deserialize)]
struct Document<E> {
    endpoints: Option<Vec<E>>,
}

#[derive(Deserialize)]
struct Entry {
    name: Option<Spanned<String>>,
    namespace: Option<String>,
    /// Optional only so that `null` is not read as a DNS name.
    address: Spanned<Option<String>>,
    port: Spanned<String>,
    labels: Option<Labels>,
    models: Option<Vec<ModelName>>,
}

impl EndpointsFile {
    /// Any error rejects the whole file: applying part of it would drop pods unnoticed.
    pub(super) fn parse(source: &Source) -> Result<Self, Diagnostic> {
        let warnings = check_fields(source)?;
        let (mut names, mut addresses) = (HashMap::new(), HashMap::new());
        let mut targets = Vec::new();
        for entry in entries::<Entry>(source)? {
            let at = entry.address.referenced;
            let address =
                entry.address.value.ok_or_else(|| source.problem_at(at, "`address` is empty"))?;
            let host = address.parse().map_err(|cause| source.problem_at(at, cause))?;
            let port = parse_port(&entry.port.value)
                .map_err(|cause| source.problem_at(entry.port.referenced, cause))?;
            let mut target = Target::new(host, port);
            if let Some(line) = addresses.insert(target.name.clone(), at.line()) {
                return Err(source.problem_at(
                    at,
                    format_args!("`{}` is already listed on line {line}", target.name),
                ));
            }
            target.namespace = entry.namespace.filter(|namespace| !namespace.is_empty());
            target.labels = entry.labels.unwrap_or_default();
            target.models = entry.models.map(|names| names.into_iter().map(|it| it.0).collect());
            if let Some(Spanned { value: name, referenced: at, .. }) =
                entry.name.filter(|it| !it.value.is_empty())
            {
                if let Some(line) =
                    names.insert((target.namespace.clone(), name.clone()), at.line())
                {
                    return Err(source.problem_at(
                        at,
                        format_args!("the name `{name}` is already used on line {line}"),
                    ));
                }
                target.name = name;
            }
            targets.push(target);
        }
        Ok(Self { targets, warnings })
    }
}

/// An empty file, or a bare `endpoints:`, is what a half-written file looks like.
fn entries<E: serde::de::DeserializeOwned>(source: &Source) -> Result<Vec<E>, Diagnostic> {
    let document: Option<Document<E>> = source.parse()?;
    let missing =
        || source.problem("has no `endpoints` list; write `endpoints: []` for an empty pool");
    document.and_then(|document| document.endpoints).ok_or_else(missing)
}

/// llm-d ignores unknown fields, so files may have them. A near miss is a typing error, though.
fn check_fields(source: &Source) -> Result<Vec<Diagnostic>, Diagnostic> {
    let entries: Vec<HashMap<Spanned<String>, IgnoredAny>> = entries(source)?;
    let mut fields: Vec<_> = entries
        .iter()
        .flat_map(HashMap::keys)
        .filter(|it| !FIELDS.contains(&it.value.as_str()))
        .collect();
    fields.sort_by_key(|field| (&field.value, field.referenced.line()));
    fields.dedup_by_key(|field| field.value.as_str());
    let judge = |field: &Spanned<String>| {
        let (name, lowercase) = (&field.value, field.value.to_lowercase());
        if FIELDS.iter().any(|valid| strsim::osa_distance(valid, &lowercase) <= 1) {
            Err(source.problem_at(field.referenced, unknown("field", name, FIELDS)))
        } else {
            Ok(source.problem_at(field.referenced, format_args!("the field `{name}` is ignored")))
        }
    };
    fields.into_iter().map(judge).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<EndpointsFile, String> {
        EndpointsFile::parse(&Source::new("e.yaml", text)).map_err(|error| error.to_string())
    }

    #[test]
    fn every_form_of_address_and_port_is_read() {
        let file = parse(
            r#"
shared: &gpu {cuda: 12.10, spot: true}
endpoints:
- {name: a, namespace: prod, address: 10.0.0.1, port: "8000", labels: *gpu}
- {name: 7, address: "fd00::1", port: 8000, labels: }
- {address: "[::1]", port: '81'}
- {address: VLLM.svc, port: 82}
"#,
        )
        .unwrap();
        let seen: Vec<_> =
            file.targets.iter().map(|it| format!("{} {}:{}", it.name, it.host, it.port)).collect();
        assert_eq!(
            seen,
            ["a 10.0.0.1:8000", "7 [fd00::1]:8000", "[::1]:81 [::1]:81", "vllm.svc:82 vllm.svc:82"]
        );
        assert_eq!(file.targets[0].namespace.as_deref(), Some("prod"));
        assert_eq!(
            file.targets[0].labels,
            Labels::from([("cuda".into(), "12.10".into()), ("spot".into(), "true".into())])
        );
        assert_eq!(file.warnings, []);
    }

    #[test]
    fn files_as_people_save_them_read_alike() {
        let clean = "endpoints:\n- address: a\n  port: 80\n  labels: {cuda: '12.10'}\n";
        let json =
            r#"{"endpoints": [{"address": "a", "port": 80.0, "labels": {"cuda": "12.10"}}]}"#;
        for form in [
            format!("\u{feff}{}", clean.replace('\n', " # a note\r\n")),
            format!("---\n{clean}---\r\n\n# the end\n"),
            clean.replace("80", "\"80\"").replace('\'', ""),
            json.replace(' ', "\n\t"),
        ] {
            assert_eq!(parse(&form).unwrap().targets, parse(clean).unwrap().targets, "{form}");
        }
        for (form, cause) in [
            (format!("```yaml\n{clean}```"), "remove this Markdown fence"),
            (format!("// ours\n{json}"), "a comment starts with #"),
            (format!("{clean}---\n{clean}"), "only single YAML document"),
        ] {
            let error = parse(&form).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn only_an_explicit_list_empties_the_pool() {
        assert_eq!(parse("endpoints: []").unwrap().targets, []);
        for text in ["", "\n", "# pods\n", "endpoints:", "endpoints:\n", "endpoint: []", "{}"] {
            assert!(parse(text).unwrap_err().contains("has no `endpoints` list"), "{text:?}");
        }
    }

    #[test]
    fn a_bad_entry_rejects_the_file_and_names_its_line() {
        for (second, expected) in [
            ("{name: b, address: null, port: 80}", "`address` is empty"),
            ("{name: b, address: 10.0.0.2}", "missing field `port`"),
            ("{name: b, address: 10.0.0.2, port: 70000}", "`70000` is not a port"),
            ("{name: b, address: '10.0.0.2:80', port: 80}", "`10.0.0.2:80` is not an IP address"),
            ("{name: a, address: 10.0.0.2, port: 80}", "the name `a` is already used on line 2"),
            ("{name: b, address: 10.0.0.1, port: 80}", "`10.0.0.1:80` is already listed on line 2"),
            ("{address: b, port: 80.5}", "`80.5` is not a port"),
            ("{address: b, port: 80, models: ['small ']}", "no space around it"),
            ("{address: b, port: 80, models: small}", "expected a list"),
            ("{address: b, port: 80, models: ['']}", "a model's name takes 1 to 256 bytes"),
            (
                "{name: b, address: 10.0.0.2, port: 80, lables: {}}",
                "unknown field `lables`; the nearest valid name is `labels`",
            ),
        ] {
            let error = parse(&format!(
                "endpoints:\n- {{name: a, address: 10.0.0.1, port: 80}}\n- {second}"
            ))
            .unwrap_err();
            assert!(error.starts_with("e.yaml:3:") && error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_foreign_field_is_ignored_with_one_warning() {
        let file = parse(
            "endpoints:\n- {address: a, port: 1, owner: x}\n- {address: b, port: 1, owner: y}",
        )
        .unwrap();
        assert_eq!(file.targets.len(), 2);
        let warnings: Vec<_> = file.warnings.iter().map(ToString::to_string).collect();
        assert_eq!(warnings, ["e.yaml:2:25: the field `owner` is ignored"]);
    }

    #[test]
    fn a_thousand_entries_may_share_an_anchor() {
        let entries: String =
            (1..=1000).map(|port| format!("- {{<<: *pod, port: {port}}}\n")).collect();
        let file =
            parse(&format!("base: &pod {{address: 10.0.0.1}}\nendpoints:\n{entries}")).unwrap();
        assert_eq!(file.targets.len(), 1000);
    }
}
