//! TLS for the ports that we serve, and for the pods that we call.

mod client;
mod listener;
mod server;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
pub use client::{Trust, client_config};
pub(crate) use listener::{Listener, handshake};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
pub(crate) use server::{ServerOptions, Version};

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no CMake to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// For the Kubernetes client, which takes the process's default.
pub fn install_provider() {
    let _ = Arc::unwrap_or_clone(provider()).install_default();
}

fn from_file<T>(path: &Path, parse: fn(&[u8]) -> Result<T, pem::Error>) -> anyhow::Result<T> {
    Ok(parse(&crate::small_file::read(path)?)?)
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain =
        from_file(path, |pem| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>());
    let chain =
        chain.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(chain)
}

fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    from_file(path, PrivateKeyDer::from_pem_slice)
        .with_context(|| format!("cannot read a key from {}", path.display()))
}

fn authorities(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|it| store.add(it))?;
    Ok(store)
}
