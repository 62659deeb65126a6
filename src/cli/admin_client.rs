//! Asks a running podpick's admin API, and prints the answer.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use clap::Args;
use http::Request;
use http::uri::{Authority, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::flags::ADMIN_ADDRESS;
use super::terminal::printable;

const PATIENCE: Duration = Duration::from_secs(60);
const MOST_ANSWER_BYTES: usize = 256 << 20;

#[derive(Args)]
pub(super) struct AdminFlags {
    /// The admin API of the podpick to ask
    #[arg(long, value_name = "HOST:PORT", default_value = ADMIN_ADDRESS, value_parser = parse_address)]
    admin_address: Authority,

    /// Print the API's JSON instead
    #[arg(long)]
    json: bool,
}

fn parse_address(text: &str) -> Result<Authority, &'static str> {
    let address = text.parse::<Authority>().ok().filter(|it| it.port().is_some());
    address.ok_or("expected HOST:PORT, such as localhost:9091")
}

/// For a part of a path, or a value in a query.
pub(super) fn percent_encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

impl AdminFlags {
    /// `request` has only a path and a query for its URI.
    pub(super) fn show<T: DeserializeOwned>(
        &self,
        request: Request<Full<Bytes>>,
        render: impl FnOnce(T) -> String,
    ) -> anyhow::Result<()> {
        let address = &self.admin_address;
        let (status, body) = self
            .send(request)
            .with_context(|| format!("cannot ask podpick at {address} (--admin-address)"))?;
        let foreign =
            || format!("{address} answered {status}, but not as podpick's admin API does");
        let json: Value = serde_json::from_slice(&body).ok().with_context(foreign)?;
        if !status.is_success() {
            bail!("{}", printable(json["error"].as_str().with_context(foreign)?));
        }
        super::print(&match self.json {
            true => format!("{json:#}").lines().map(|line| printable(line) + "\n").collect(),
            false => render(T::deserialize(json).ok().with_context(foreign)?),
        })
    }

    #[tokio::main(flavor = "current_thread")]
    async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
    ) -> anyhow::Result<(http::StatusCode, Bytes)> {
        let uri = Uri::builder().scheme("http").authority(self.admin_address.clone());
        *request.uri_mut() = uri.path_and_query(request.uri().to_string()).build()?;
        let exchange = async {
            let response =
                Client::builder(TokioExecutor::new()).build_http().request(request).await;
            let (head, body) =
                response.map_err(|it| anyhow!("{}", anyhow!(it).root_cause()))?.into_parts();
            let body = Limited::new(body, MOST_ANSWER_BYTES).collect().await;
            Ok((head.status, body.map_err(anyhow::Error::from_boxed)?.to_bytes()))
        };
        tokio::time::timeout(PATIENCE, exchange).await.ok().context("there was no answer")?
    }
}
