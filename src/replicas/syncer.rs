//! The `valkey-syncer` plugin: where the store is.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use redis::{Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, TlsCertificates};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::{Period, Quantity};

/// Lets [several replicas](scaling.md) route as one, through Valkey, or Redis 6.2 or later.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Syncer {
    /// `redis://[user@]host[:port][/database]`, or `rediss://` for TLS. `valkey` is the same.
    url: String,
    /// A file with the password. Like the certificates, it is read for each new connection.
    password_file: Option<PathBuf>,
    /// The authorities to trust, in the place of the system's.
    ca_cert_path: Option<PathBuf>,
    /// A certificate to show the store.
    client_cert_path: Option<PathBuf>,
    client_key_path: Option<PathBuf>,
    /// How much the store keeps of where prompts went, for new replicas. A token takes 1/8 byte.
    #[serde(default = "history_bytes")]
    pub(super) history_bytes: Quantity,
    /// How long a new replica may stay unready to read that.
    #[serde(default = "warm_up_timeout")]
    pub(super) warm_up_timeout: Period,
}

fn history_bytes() -> Quantity {
    Quantity(32 << 20)
}

fn warm_up_timeout() -> Period {
    Period::seconds(10)
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    crate::small_file::read(path)
        .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))
}

impl Syncer {
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        // The URL is not quoted, as it may hold a password.
        let target: ConnectionInfo =
            self.url.parse().map_err(|_| "needs a `url` like redis://valkey:6379")?;
        let has_certificates = self.ca_cert_path.is_some() || self.client_cert_path.is_some();
        if target.redis_settings().password().is_some() {
            Err(
                "has a password in its `url`, where configs and logs would show it; use `passwordFile`",
            )
        } else if self.client_cert_path.is_some() != self.client_key_path.is_some() {
            Err("needs `clientCertPath` and `clientKeyPath` together")
        } else if has_certificates && !matches!(target.addr(), ConnectionAddr::TcpTls { .. }) {
            Err("has certificates, so its `url` must start with rediss://")
        } else {
            Ok(())
        }
    }

    pub(super) fn client(&self) -> anyhow::Result<Client> {
        let mut target: ConnectionInfo = self.url.parse()?;
        if let Some(path) = &self.password_file {
            let password =
                String::from_utf8(read(path)?).ok().context("the store's password is not UTF-8")?;
            let settings = target
                .redis_settings()
                .clone()
                .set_password(password.trim_end_matches(['\r', '\n']));
            target = target.set_redis_settings(settings);
        }
        if !matches!(target.addr(), ConnectionAddr::TcpTls { .. }) {
            return Ok(Client::open(target)?);
        }
        let client_tls = match self.client_cert_path.as_ref().zip(self.client_key_path.as_ref()) {
            Some((certificate, key)) => {
                Some(ClientTlsConfig { client_cert: read(certificate)?, client_key: read(key)? })
            }
            None => None,
        };
        let root_cert = self.ca_cert_path.as_deref().map(read).transpose()?;
        Ok(Client::build_with_tls(target, TlsCertificates { client_tls, root_cert })?)
    }
}
