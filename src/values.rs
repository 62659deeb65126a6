//! The kinds of value that configs and flags hold, each checked as it is read.

use std::borrow::Cow;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

/// A value, and where it is written.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(bound = "T: JsonSchema", inline)]
pub struct At<T>(#[schemars(with = "T")] Spanned<T>);

impl<T> Deref for At<T> {
    type Target = Spanned<T>;

    fn deref(&self) -> &Spanned<T> {
        &self.0
    }
}

/// A reference to a plugin or a profile.
pub type Name = At<String>;

/// Stands for a name on the request path, where comparing text would be waste.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Key(u64);

impl Key {
    pub const fn of(name: &str) -> Self {
        Self(xxhash_rust::const_xxh3::xxh3_64(name.as_bytes()))
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Fraction(#[schemars(range(min = 0, max = 1))] pub f64);

impl TryFrom<f64> for Fraction {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0).contains(&value).then_some(Self(value)).ok_or("expected a number from 0 to 1")
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct NotNegative(#[schemars(range(min = 0))] pub f64);

impl TryFrom<f64> for NotNegative {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        (0.0..f64::INFINITY)
            .contains(&value)
            .then_some(Self(value))
            .ok_or("expected a number, 0 or more")
    }
}

impl NotNegative {
    /// In llm-d's configs a zero often stands for the default.
    pub fn or(self, default: f64) -> f64 {
        if self.0 > 0.0 { self.0 } else { default }
    }
}

/// A length of time in Go's syntax.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Go's own limit, which also keeps the sum of a time and a period from overflowing.
        let fits = |it: &Duration| it.as_nanos() <= i64::MAX as u128;
        let is_short = (1..=32).contains(&text.len())
            && text.split(|it: char| !it.is_ascii_digit()).all(|digits| digits.len() < 13);
        let period = is_short.then(|| text.parse::<kube::core::Duration>().ok()).flatten();
        let period = period.filter(|it| !it.is_negative()).map(Duration::from).filter(fits);
        period.map(Self).ok_or("expected a duration with its unit, such as 50ms, 30s or 1m30s")
    }
}

impl From<Period> for String {
    fn from(Period(duration): Period) -> Self {
        format!("{duration:?}")
    }
}

/// A number above 0.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Positive(pub f64);

impl TryFrom<f64> for Positive {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        (value.is_finite() && value > 0.0).then_some(Self(value)).ok_or("expected a number above 0")
    }
}

/// A count or a size in Kubernetes's syntax.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Quantity(pub u64);

impl FromStr for Quantity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim_end_matches(char::is_alphabetic);
        let power =
            |units: [&'static str; 6]| (1..).zip(units).find(|it| it.1 == &text[number.len()..]);
        let value: Option<f64> = match (
            power(["k", "M", "G", "T", "P", "E"]),
            power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]),
        ) {
            // As a product, 1.1k would come out a little over 1100.
            (Some((power, _)), _) => format!("{number}e{}", 3 * power).parse().ok(),
            (_, Some((power, _))) => number.parse().ok().map(|it: f64| it * 1024f64.powi(power)),
            _ => number.parse().ok().filter(|_| number == text),
        };
        let quantity = value.filter(|it| *it >= 0.0).map(|it| Self(it.ceil() as u64));
        quantity.ok_or("expected a quantity of 0 or more, such as 100, 5k or 1Gi")
    }
}

macro_rules! read_as_text {
    ($name:ident, $types:tt) => {
        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": $types})
            }
        }
    };
}

read_as_text!(Period, "string");
read_as_text!(Quantity, ["string", "integer"]);

/// Text that must not be empty.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "Option<String>")]
#[schemars(with = "String")]
pub struct Text(pub String);

impl TryFrom<Option<String>> for Text {
    type Error = &'static str;

    fn try_from(text: Option<String>) -> Result<Self, Self::Error> {
        text.filter(|it| !it.is_empty()).map(Self).ok_or("this must not be empty")
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct HeaderName(pub String);

impl TryFrom<String> for HeaderName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim().parse::<http::HeaderName>();
        name.map(|it| Self(it.to_string())).map_err(|_| format!("`{text}` is not a header's name"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        let read = |text: &str| text.parse::<Quantity>().ok().map(|it| it.0);
        assert_eq!(
            ["0", "100", "5k", "1.5Ki", "1Gi", "1e3", "16.1k"].map(read),
            [0, 100, 5000, 1536, 1 << 30, 1000, 16_100].map(Some)
        );
        assert_eq!(["", "-1", "1GB", "1K", "Gi", "inf", "NaN", "1é"].map(read), [None; 8]);
    }

    #[test]
    fn periods_are_read_as_go_reads_them() {
        let read = |text: &str| text.parse::<Period>().ok().map(|it| it.0.as_millis());
        assert_eq!(["0", "50ms", "1.5s", "1m30s"].map(read), [0, 50, 1500, 90_000].map(Some));
        assert_eq!(
            ["", "5", "-1s", "1d", "999999999999h", "99999999999999999999999h"].map(read),
            [None; 6]
        );
        assert_eq!(String::from(Period::seconds(90)).parse(), Ok(Period::seconds(90)));
    }
}
