use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lru::LruCache;
use parking_lot::Mutex;

use super::references::given;
use crate::pool::{Endpoint, EndpointId};
use crate::schedule::{Context, Filter, Need, Scorer, Stamp, retain_if_any, score_each};
use crate::values::{HeaderName, Name, NotNegative};

/// Past this, the session that has been idle longest is forgotten.
const MAX_SESSIONS: usize = 200_000;
const TTL_SECONDS: f64 = 300.0;

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SessionAffinity {
    /// Whether the client returns a token that names the pod, or podpick remembers the client's id.
    strategy: Strategy,
    encoded_endpoint_header_config: TokenConfig,
    session_id_config: IdConfig,
    /// The profile whose pick the session stays with. By default the destination's.
    profile_name: Option<Name>,
    #[serde(skip)]
    sessions: Mutex<Sessions>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Strategy {
    #[default]
    EncodedEndpointHeader,
    SessionId,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
struct TokenConfig {
    /// Set on responses and read from requests. It holds `namespace/name` in base64.
    header: HeaderName,
}

impl Default for TokenConfig {
    fn default() -> Self {
        Self { header: HeaderName("x-session-token".into()) }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct IdConfig {
    /// The first of these that a request has gives its session's id.
    sources: Vec<IdSource>,
    /// How long an idle session is remembered.
    eviction_ttl_seconds: NotNegative,
    /// No effect: a session expires on time.
    eviction_sweep_seconds: Option<NotNegative>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct IdSource {
    header: HeaderName,
}

impl Default for IdConfig {
    fn default() -> Self {
        let sources = vec![IdSource { header: HeaderName("x-session-id".into()) }];
        Self {
            sources,
            eviction_ttl_seconds: NotNegative(TTL_SECONDS),
            eviction_sweep_seconds: None,
        }
    }
}

struct Sessions {
    /// By a keyed hash of the id, with the time of the latest request.
    bound: LruCache<u64, (EndpointId, Duration), RandomState>,
    hasher: RandomState,
    /// Whether the request being picked has its pod among the candidates.
    is_at_home: bool,
}

impl Default for Sessions {
    fn default() -> Self {
        Self {
            bound: LruCache::unbounded_with_hasher(RandomState::new()),
            hasher: RandomState::new(),
            is_at_home: false,
        }
    }
}

fn token(endpoint: &Endpoint) -> String {
    BASE64_STANDARD.encode(format!("{}/{}", endpoint.namespace(), endpoint.name()))
}

impl SessionAffinity {
    fn id(&self, context: &Context<'_>, sessions: &Sessions) -> Option<u64> {
        let mut sources = self.session_id_config.sources.iter();
        let id = sources.find_map(|source| context.request.headers.get(&source.header.0))?;
        Some(sessions.hasher.hash_one(id.trim()))
    }

    fn is_live(&self, context: &Context<'_>, seen: Duration) -> bool {
        context.request.now.saturating_sub(seen).as_secs_f64()
            <= self.session_id_config.eviction_ttl_seconds.or(TTL_SECONDS)
    }

    /// A test for the session's pod.
    fn home(
        &self,
        context: &Context<'_>,
        candidates: &[&Endpoint],
    ) -> impl Fn(&Endpoint) -> bool + use<> {
        let (mut named, mut bound) = (None, None);
        match self.strategy {
            Strategy::EncodedEndpointHeader => {
                let token =
                    context.request.headers.get(&self.encoded_endpoint_header_config.header.0);
                named =
                    token.and_then(|it| String::from_utf8(BASE64_STANDARD.decode(it).ok()?).ok());
            }
            Strategy::SessionId => {
                let sessions = &mut *self.sessions.lock();
                let session = self.id(context, sessions).and_then(|id| sessions.bound.peek(&id));
                bound = session.filter(|(_, seen)| self.is_live(context, *seen)).map(|it| it.0);
                sessions.is_at_home = candidates.iter().any(|it| Some(it.id()) == bound);
            }
        }
        move |endpoint| {
            let name = named
                .as_deref()
                .and_then(|it| it.strip_prefix(endpoint.namespace())?.strip_prefix('/'));
            name == Some(endpoint.name()) || bound == Some(endpoint.id())
        }
    }

    fn remember(&self, context: &Context<'_>, endpoint: &Endpoint) -> Option<Stamp> {
        if !given(&self.profile_name)
            .map_or(context.is_primary, |name| name.value == context.profile)
        {
            return None;
        }
        if let Strategy::EncodedEndpointHeader = self.strategy {
            return Some(Stamp {
                header: self.encoded_endpoint_header_config.header.0.clone(),
                value: token,
            });
        }
        let sessions = &mut *self.sessions.lock();
        let id = self.id(context, sessions)?;
        // Other scorers may win one request. The session moves only when its pod is no candidate.
        let home = sessions
            .bound
            .peek(&id)
            .filter(|_| sessions.is_at_home)
            .map_or(endpoint.id(), |it| it.0);
        sessions.bound.put(id, (home, context.request.now));
        if sessions.bound.len() > MAX_SESSIONS
            || !self.is_live(context, sessions.bound.peek_lru()?.1.1)
        {
            sessions.bound.pop_lru();
        }
        None
    }

    fn profile(&self) -> Vec<Need<'_>> {
        given(&self.profile_name).map(Need::Profile).into_iter().collect()
    }
}

impl Filter for SessionAffinity {
    fn filter(&self, context: &Context<'_>, candidates: &mut Vec<&Endpoint>) {
        let is_home = self.home(context, candidates);
        retain_if_any(candidates, is_home);
    }

    fn needs(&self) -> Vec<Need<'_>> {
        self.profile()
    }

    fn picked(&self, context: &Context<'_>, endpoint: &Endpoint) -> Option<Stamp> {
        self.remember(context, endpoint)
    }
}

impl Scorer for SessionAffinity {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        let is_home = self.home(context, candidates);
        score_each(candidates, scores, |endpoint| is_home(endpoint).into());
    }

    fn needs(&self) -> Vec<Need<'_>> {
        self.profile()
    }

    fn picked(&self, context: &Context<'_>, endpoint: &Endpoint) -> Option<Stamp> {
        self.remember(context, endpoint)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::pool::fixtures::{address, pool};
    use crate::schedule::fixtures::scheduler;
    use crate::schedule::{Request, Subset};

    #[test]
    fn the_token_names_the_pod_that_served_and_leads_back_to_it() {
        let (scorer, filter) = (
            scheduler(&pool(3), "{type: session-affinity-scorer}"),
            scheduler(&pool(3), "{type: session-affinity-filter}"),
        );
        let mut pick = scorer.send_to(1, "");
        pick.served_by(address(2), Default::default());
        let stamped = pick.respond(200);
        assert_eq!(stamped, [("x-session-token".into(), "ZGVmYXVsdC9wb2QtMg==".into())]);
        let request = Request { headers: &stamped.into_iter().collect(), ..Default::default() };
        assert_eq!((scorer.scores(request), filter.kept(request)), (vec![0.0, 1.0, 0.0], vec![2]));
        let junk = Request {
            headers: &[("x-session-token", "?")].into_iter().collect(),
            ..Default::default()
        };
        assert_eq!((scorer.scores(junk), filter.kept(junk)), (vec![0.0; 3], vec![1, 2, 3]));
    }

    #[test]
    fn a_session_id_stays_bound_until_it_expires_or_its_pod_is_no_candidate() {
        let scheduler = scheduler(
            &pool(2),
            "{type: session-affinity-scorer, parameters: {strategy: session_id}}",
        );
        let headers = &[("x-session-id", "s")].into_iter().collect();
        let at =
            |seconds| Request { headers, now: Duration::from_secs(seconds), ..Default::default() };
        for (port, expected) in [(2, [0.0, 1.0]), (1, [1.0, 0.0])] {
            drop(scheduler.try_pick(Request { subset: Some(&Subset::of(address(port))), ..at(0) }));
            assert_eq!(scheduler.scores(at(300)), expected);
        }
        assert_eq!(scheduler.scores(at(301)), [0.0; 2]);
    }

    #[test]
    fn one_session_past_the_limit_displaces_the_longest_idle() {
        let pool = pool(1);
        let plugin: super::SessionAffinity =
            serde_saphyr::from_str("strategy: session_id").unwrap();
        let (plugin, mut scheduler) =
            (std::sync::Arc::new(plugin), scheduler(&pool, "{type: queue-scorer}"));
        scheduler.plan.primary.scorers[0].0.plugin = plugin.clone();
        let pod = crate::pool::fixtures::endpoint(&pool, 1).id();
        for id in 0..super::MAX_SESSIONS as u64 {
            plugin.sessions.lock().bound.put(id, (pod, Duration::ZERO));
        }
        let headers = &[("x-session-id", "new")].into_iter().collect();
        drop(scheduler.try_pick(Request { headers, ..Default::default() }));
        let bound = &plugin.sessions.lock().bound;
        assert_eq!((bound.len(), bound.contains(&0)), (super::MAX_SESSIONS, false));
    }
}
