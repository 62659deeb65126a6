//! The certificate that a port presents, and its renewal.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use rustls::crypto::CryptoProvider;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, SupportedCipherSuite};
use tokio_rustls::TlsAcceptor;

/// Contents are compared, since a Secret changes by swapping a symlink.
const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

/// Go's names. Nothing older than TLS 1.2 is ever spoken.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Version {
    #[default]
    #[value(name = "VersionTLS12", aliases = ["VersionTLS10", "VersionTLS11"])]
    Tls12,
    #[value(name = "VersionTLS13")]
    Tls13,
}

#[derive(Default)]
pub(crate) struct ServerOptions {
    /// Has `tls.crt` and `tls.key`. Without it, the certificate is self-signed.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) reloads: bool,
    pub(crate) min_version: Version,
    /// For TLS 1.2. If empty, all that we have.
    pub(crate) cipher_suites: Vec<String>,
    /// If given, clients must have a certificate from these authorities.
    pub(crate) client_authorities: Option<PathBuf>,
    pub(crate) protocol: &'static str,
}

#[derive(Debug)]
struct Current(ArcSwap<CertifiedKey>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

impl ServerOptions {
    /// Also starts a task that follows the certificate's files.
    pub(crate) fn acceptor(self) -> anyhow::Result<TlsAcceptor> {
        let pair = self.folder.as_deref().map_or_else(self_signed, load)?;
        let current = Arc::new(Current(ArcSwap::from_pointee(pair)));
        let versions = match self.min_version {
            Version::Tls13 => &[&rustls::version::TLS13],
            _ => rustls::ALL_VERSIONS,
        };
        let builder = ServerConfig::builder_with_provider(self.provider()?.into())
            .with_protocol_versions(versions)?;
        let builder = match &self.client_authorities {
            Some(path) => {
                let roots = super::authorities(path)?.into();
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots, super::provider())
                        .build()?,
                )
            }
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(current.clone());
        config.alpn_protocols = vec![self.protocol.into()];
        if let Some(folder) = self.folder.filter(|_| self.reloads) {
            tokio::spawn(follow(folder, current));
        }
        Ok(Arc::new(config).into())
    }

    fn provider(&self) -> anyhow::Result<CryptoProvider> {
        // llm-d signs itself with RSA and we with ECDSA, so a suite stands for both.
        let cipher = |name: &str| {
            name.trim().replace("_ECDSA_", "_RSA_").replace("POLY1305_SHA256", "POLY1305")
        };
        let is_listed = |suite: &SupportedCipherSuite| {
            self.cipher_suites
                .iter()
                .any(|name| Some(cipher(name)) == suite.suite().as_str().map(cipher))
        };
        let mut provider = Arc::unwrap_or_clone(super::provider());
        if !self.cipher_suites.is_empty() {
            ensure!(
                provider.cipher_suites.iter().any(is_listed),
                "--tls-cipher-suites names no ECDHE suite with AES-GCM or ChaCha20"
            );
            provider.cipher_suites.retain(|suite| suite.tls13().is_some() || is_listed(suite));
        }
        Ok(provider)
    }
}

fn self_signed() -> anyhow::Result<CertifiedKey> {
    // Envoy offers no other curve by default.
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = rcgen::CertificateParams::new(["podpick".to_owned()])?.self_signed(&key)?;
    Ok(CertifiedKey::from_der(vec![certificate.into()], key.into(), &super::provider())?)
}

fn load(folder: &Path) -> anyhow::Result<CertifiedKey> {
    let (chain, key) = (
        super::certificates(&folder.join("tls.crt"))?,
        super::private_key(&folder.join("tls.key"))?,
    );
    CertifiedKey::from_der(chain, key, &super::provider())
        .with_context(|| format!("tls.key does not suit tls.crt in {}", folder.display()))
}

async fn follow(folder: PathBuf, current: Arc<Current>) {
    let mut last_read = None;
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let read = Some(
            ["tls.crt", "tls.key"].map(|name| crate::small_file::read(&folder.join(name)).ok()),
        );
        if std::mem::replace(&mut last_read, read) == last_read {
            continue;
        }
        match load(&folder) {
            Ok(pair) if pair.cert == current.0.load().cert => {}
            Ok(pair) => {
                current.0.store(pair.into());
                tracing::info!(?folder, "new connections get the new certificate");
            }
            Err(error) => tracing::error!("keeping the last good certificate: {error:#}"),
        }
    }
}
