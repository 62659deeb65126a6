//! Gets the batches: from each pod's publisher, or from publishers that connect to us.

use std::io::{Error, ErrorKind, Result};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use nix::sys::socket::{setsockopt, sockopt};
use prometheus::IntCounter;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::zmtp::Connection;
use super::{Follower, Outcome, Ports, Subscription};
use crate::pool::{Endpoint, EndpointId, Members, Pool};

/// For a connection to be made, and for each message of a replay.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
/// Connections to us, beyond two for each pod.
const SPARE_CONNECTIONS: usize = 64;
/// Seconds of silence before a publisher is probed and between probes, and how many may fail.
const PROBE_SECONDS: u32 = 5;
const PROBES: u32 = 3;

pub(super) struct Subscriber {
    pub(super) subscription: Subscription,
    pub(super) pool: Arc<Pool>,
    pub(super) counters: [IntCounter; Outcome::LABELS.len()],
}

/// The last two frames: older replays leave out the topic that comes before them.
fn batch(frames: &[Vec<u8>]) -> Option<(u64, &[u8])> {
    let [.., number, payload] = frames else { return None };
    Some((u64::from_be_bytes(number.as_slice().try_into().ok()?), payload))
}

/// The pod in `kv@<pod>@<model>`, by its address, its IP or its name. Ranks share the last two, and
/// one's blocks must not be taken for another's.
fn publisher(topic: &[u8], members: &Members) -> Option<EndpointId> {
    let pod = str::from_utf8(topic).ok()?.split('@').nth(1)?;
    if let Ok(address) = pod.parse() {
        return members.at(address).map(|it| it.id());
    }
    let ip = pod.parse().ok();
    let is_named = |it: &&Arc<Endpoint>| Some(it.address().ip()) == ip || it.pod_name() == pod;
    let mut named = members.endpoints().iter().filter(is_named);
    named.next().filter(|_| named.next().is_none()).map(|it| it.id())
}

/// A subscriber never writes, so only probes show that the publisher's host has gone or restarted.
fn probe_when_silent(stream: &TcpStream) -> nix::Result<()> {
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &PROBE_SECONDS)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &PROBE_SECONDS)?;
    setsockopt(stream, sockopt::TcpKeepCount, &PROBES)
}

async fn subscribe(stream: TcpStream, topic: &str) -> Result<Connection<TcpStream>> {
    probe_when_silent(&stream)?;
    Connection::subscribe(stream, topic).await
}

async fn replay(address: SocketAddr, from: u64, follower: &mut Follower<'_>) -> Result<()> {
    let open = async { Connection::open(TcpStream::connect(address).await?, "DEALER").await };
    let mut connection = timeout(PATIENCE, open).await??;
    connection.send(&[b"", &from.to_be_bytes()]).await?;
    loop {
        match batch(&timeout(PATIENCE, connection.receive()).await??) {
            Some((_, [])) => return Ok(()),
            Some((number, payload)) => follower.take(number, payload),
            None => return Err(Error::new(ErrorKind::InvalidData, "a batch has no number")),
        }
    }
}

impl Subscriber {
    fn count(&self, outcome: Outcome) {
        self.counters[outcome as usize].inc();
    }

    /// Keeps one task for each member.
    pub(super) async fn dial_members(self: Arc<Self>, ports: Ports) {
        let (mut changes, mut tasks) = (self.pool.changes(), HashMap::default());
        loop {
            let mut previous = std::mem::take(&mut tasks);
            for pod in self.pool.members().endpoints() {
                let start = || tokio::spawn(self.clone().dial(pod.clone(), ports));
                let task = previous.remove(&pod.id());
                tasks.insert(pod.id(), task.unwrap_or_else(|| AbortOnDropHandle::new(start())));
            }
            drop(previous);
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn dial(self: Arc<Self>, pod: Arc<Endpoint>, ports: Ports) {
        let mut last_failure = None;
        loop {
            let Err(failure) = self.follow(&pod, ports).await;
            if last_failure.replace(failure.kind()) != Some(failure.kind()) {
                tracing::warn!(endpoint = ?pod.name(), "estimating its cache, as its events cannot be read: {failure}");
            }
            sleep(RETRY).await;
        }
    }

    /// What was learned is forgotten with the connection, as the engine may have restarted.
    async fn follow(&self, pod: &Endpoint, ports: Ports) -> Result<std::convert::Infallible> {
        let at =
            |port: u16| SocketAddr::new(pod.address().ip(), port.saturating_add(pod.rank().into()));
        let open = async {
            subscribe(TcpStream::connect(at(ports.live)).await?, &self.subscription.topic).await
        };
        let mut connection = timeout(PATIENCE, open).await??;
        let count = |outcome| self.count(outcome);
        let mut follower = Follower::new(&self.subscription, pod.id(), &count);
        let catch_up = async |from: Option<u64>, follower: &mut Follower<'_>| {
            if let Some((port, from)) = ports.replay.zip(from)
                && let Err(failure) = replay(at(port), from, follower).await
            {
                tracing::warn!(endpoint = ?pod.name(), "cannot replay its cache events: {failure}");
            }
        };
        catch_up(Some(0), &mut follower).await;
        loop {
            let frames = connection.receive().await?;
            let Some((number, payload)) = batch(&frames) else {
                self.count(Outcome::Malformed);
                continue;
            };
            catch_up(follower.announce(number), &mut follower).await;
            follower.take(number, payload);
        }
    }

    pub(super) async fn listen(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(RETRY).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            if connections.len() < 2 * self.pool.size() + SPARE_CONNECTIONS {
                let subscriber = self.clone();
                connections.spawn(async move {
                    let Err(failure) = subscriber.serve(stream).await;
                    if failure.kind() == ErrorKind::InvalidData {
                        subscriber.count(Outcome::Malformed);
                        tracing::warn!(%peer, "dropped a publisher of cache events: {failure}");
                    }
                });
            }
        }
    }

    async fn serve(&self, stream: TcpStream) -> Result<std::convert::Infallible> {
        let mut connection =
            timeout(PATIENCE, subscribe(stream, &self.subscription.topic)).await??;
        let (count, mut followers) = (|outcome| self.count(outcome), HashMap::default());
        loop {
            let frames = connection.receive().await?;
            let members = self.pool.members();
            match (batch(&frames), frames.first().and_then(|topic| publisher(topic, &members))) {
                (None, _) => self.count(Outcome::Malformed),
                (_, None) => self.count(Outcome::UnknownPod),
                (Some((number, payload)), Some(pod)) => {
                    if !followers.contains_key(&pod) {
                        followers
                            .retain(|id, _| members.endpoints().iter().any(|it| it.id() == *id));
                    }
                    let new = || Follower::new(&self.subscription, pod, &count);
                    let follower = followers.entry(pod).or_insert_with(new);
                    follower.announce(number);
                    follower.take(number, payload);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use futures_util::FutureExt;
    use nix::sys::socket::getsockopt;

    use super::*;
    use crate::pool::EndpointSpec;
    use crate::pool::fixtures::{endpoint, pool, spec};

    #[test]
    fn a_topic_that_fits_several_ranks_names_none() {
        let pool = pool(0);
        let rank = |port, name: &str| EndpointSpec { name: name.into(), ..spec(port) };
        pool.replace(vec![rank(1, "a-rank-0"), rank(2, "a-rank-1"), rank(3, "b-rank-0")]);
        let find = |pod| publisher(format!("kv@{pod}@m").as_bytes(), &pool.members());
        let id = |port| Some(endpoint(&pool, port).id());
        assert_eq!(["a", "127.0.0.1", "127.0.0.1:2", "b"].map(find), [None, None, id(2), id(3)]);
    }

    #[tokio::test]
    async fn a_silent_publisher_is_probed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let socket = stream.as_fd().try_clone_to_owned().unwrap();
        assert!(subscribe(stream, "").now_or_never().is_none());
        assert_eq!(getsockopt(&socket, sockopt::KeepAlive), Ok(true));
        assert_eq!(getsockopt(&socket, sockopt::TcpKeepIdle), Ok(PROBE_SECONDS));
    }
}
