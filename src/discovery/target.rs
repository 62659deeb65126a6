//! A host and port as an operator writes them, before DNS.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use super::dns::Resolver;
use crate::pool::{EndpointSpec, Labels};

/// One `--endpoint`, or one entry of an endpoints file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub(super) name: String,
    /// The pool's if `None`.
    pub(super) namespace: Option<String>,
    pub(super) host: Host,
    pub(super) port: u16,
    pub(super) labels: Labels,
    pub(super) models: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Host {
    Ip(IpAddr),
    Name(String),
}

impl Target {
    /// A target named after its address.
    pub(super) fn new(host: Host, port: u16) -> Self {
        Self {
            name: format!("{host}:{port}"),
            namespace: None,
            host,
            port,
            labels: Labels::new(),
            models: None,
        }
    }

    pub(super) fn dns_name(&self) -> Option<&str> {
        match &self.host {
            Host::Ip(_) => None,
            Host::Name(name) => Some(name),
        }
    }

    /// One endpoint for each address of the host: Envoy takes only `ip:port` as a destination.
    pub(super) fn specs(&self, resolver: &Resolver, default_namespace: &str) -> Vec<EndpointSpec> {
        let ips = match &self.host {
            Host::Ip(ip) => std::slice::from_ref(ip),
            Host::Name(name) => resolver.addresses(name),
        };
        let spec = |ip: &IpAddr| EndpointSpec {
            name: self.name.clone(),
            namespace: self.namespace.as_deref().unwrap_or(default_namespace).to_owned(),
            uid: String::new(),
            address: SocketAddr::new(*ip, self.port),
            labels: self.labels.clone(),
            models: self.models.clone(),
        };
        ips.iter().map(spec).collect()
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare_ipv6 = |host: &str| host.contains(':') && !host.starts_with('[');
        let (host, port) = (text.trim().rsplit_once(':'))
            .filter(|(host, port)| !bare_ipv6(host) && !port.ends_with(']'))
            .ok_or("expected HOST:PORT, such as 10.0.0.1:8000, [fd00::1]:8000 or vllm:8000")?;
        Ok(Self::new(host.parse()?, parse_port(port)?))
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let bracketed = || text.strip_prefix('[')?.strip_suffix(']')?.parse::<Ipv6Addr>().ok();
        if let Some(ip) = text.parse().ok().or_else(|| bracketed().map(IpAddr::V6)) {
            return Ok(Self::Ip(ip));
        }
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        let mut labels = text.strip_suffix('.').unwrap_or(text).split('.');
        // The resolver would read a mistyped `10.0.1` as the address 10.0.0.1.
        let looks_numeric =
            labels.clone().next_back().is_some_and(|last| last.bytes().all(|b| b.is_ascii_digit()));
        if !looks_numeric && labels.all(is_label) {
            Ok(Self::Name(text.to_ascii_lowercase()))
        } else {
            Err(format!(
                "`{text}` is not an IP address or a DNS name (it takes no scheme, port or path)"
            ))
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(IpAddr::V6(ip)) => write!(formatter, "[{ip}]"),
            Self::Ip(ip) => ip.fmt(formatter),
            Self::Name(name) => name.fmt(formatter),
        }
    }
}

pub(super) fn parse_port(text: &str) -> Result<u16, String> {
    // Programs that hold every number as a float write `8000.0`.
    let digits = text.trim().strip_suffix(".0").unwrap_or(text.trim());
    let port = digits.parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| format!("`{text}` is not a port from 1 to 65535"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_names_parse() {
        for text in ["10.0.0.1:8000", "[fd00::1]:8000", "vllm-0.vllm.svc.:8000", "my_pod:1"] {
            assert_eq!(text.parse::<Target>().unwrap().name, text);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("vllm", "expected HOST:PORT"),
            ("fd00::1", "expected HOST:PORT"),
            ("[fd00::1]", "expected HOST:PORT"),
            ("http://vllm:8000", "expected HOST:PORT"),
            ("10.0.1:80", "`10.0.1` is not an IP address"),
            ("10.0.0.256:80", "`10.0.0.256` is not an IP address"),
            (":80", "`` is not an IP address"),
            ("vllm:0", "`0` is not a port"),
            ("vllm:65536", "`65536` is not a port"),
        ] {
            let error = text.parse::<Target>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
