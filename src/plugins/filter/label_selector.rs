use serde::Deserialize;

use crate::pool::{Endpoint, Labels};
use crate::schedule::{Context, Filter};
use crate::yaml::null_as_default;

/// `label-selector-filter`: keeps the endpoints that match a Kubernetes label selector.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct LabelSelector {
    /// Labels that must all have these values.
    #[serde(deserialize_with = "null_as_default")]
    match_labels: Labels,
    /// Requirements that must all hold.
    #[serde(deserialize_with = "null_as_default")]
    match_expressions: Vec<Requirement>,
}

/// An [`Expression`] whose values suit its operator.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Expression")]
struct Requirement(Expression);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default, deserialize_with = "null_as_default")]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum Operator {
    In,
    /// Also matches an endpoint without the label.
    NotIn,
    Exists,
    DoesNotExist,
}

impl TryFrom<Expression> for Requirement {
    type Error = String;

    fn try_from(expression: Expression) -> Result<Self, String> {
        let operator = expression.operator;
        match (operator, expression.values.is_empty()) {
            (Operator::In | Operator::NotIn, true) => {
                Err(format!("operator `{operator:?}` needs `values`"))
            }
            (Operator::Exists | Operator::DoesNotExist, false) => {
                Err(format!("operator `{operator:?}` takes no `values`"))
            }
            _ => Ok(Self(expression)),
        }
    }
}

impl Requirement {
    fn holds(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.0.key);
        let listed = || value.is_some_and(|value| self.0.values.contains(value));
        match self.0.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

impl Filter for LabelSelector {
    fn filter(&self, _: &Context<'_>, candidates: &mut Vec<&Endpoint>) {
        candidates.retain(|endpoint| {
            let labels = endpoint.labels();
            self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
                && self.match_expressions.iter().all(|requirement| requirement.holds(labels))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::EndpointSpec;
    use crate::pool::fixtures::{pool, spec};
    use crate::schedule::fixtures::kept;

    #[test]
    fn selectors_match_as_in_kubernetes() {
        let pool = pool(0);
        let pod = |port, labels| EndpointSpec {
            labels: serde_saphyr::from_str(labels).unwrap(),
            ..spec(port)
        };
        pool.replace(vec![
            pod(1, "{gpu: h100, zone: a}"),
            pod(2, "{gpu: a100, zone: a}"),
            pod(3, "{}"),
        ]);
        let cases: [(&str, &[u16]); 9] = [
            ("{}", &[1, 2, 3]),
            ("{matchLabels: null, matchExpressions: null}", &[1, 2, 3]),
            ("matchLabels: {zone: a}", &[1, 2]),
            ("matchLabels: {zone: a, gpu: a100}", &[2]),
            ("matchExpressions: [{key: gpu, operator: In, values: [h100, b200]}]", &[1]),
            ("matchExpressions: [{key: gpu, operator: NotIn, values: [h100]}]", &[2, 3]),
            ("matchExpressions: [{key: gpu, operator: Exists}]", &[1, 2]),
            ("matchExpressions: [{key: gpu, operator: DoesNotExist}]", &[3]),
            (
                "{matchLabels: {zone: a}, matchExpressions: [{key: gpu, operator: NotIn, values: [h100]}]}",
                &[2],
            ),
        ];
        for (yaml, expected) in cases {
            let selector: LabelSelector = serde_saphyr::from_str(yaml).unwrap();
            assert_eq!(kept(&selector, &pool), expected, "{yaml}");
        }
    }
}
