//! `podpick explain`: a running podpick's decision records, as tables.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use http::{HeaderName, HeaderValue, Request};
use serde::Deserialize;

use super::admin_client::{AdminFlags, percent_encoded};
use super::terminal::{or_none, period, printable, shortened, table, titled};
use crate::observe::{Explanation, Round};

const EXAMPLES: &str = "\
Examples:
  podpick explain
  podpick explain --failed
  podpick explain 0b5c7e1e-6f0a-4c52-9d3e-2f6b1a7c8d90
  podpick explain --body request.json -H 'x-llm-d-inference-objective: batch'";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct ExplainFlags {
    /// The request's x-request-id. Without one, the latest requests are listed
    #[arg(value_name = "REQUEST-ID", value_parser = NonEmptyStringValueParser::new(), conflicts_with_all = ["failed", "body", "headers", "path"])]
    id: Option<String>,

    /// List only requests that failed
    #[arg(long, conflicts_with_all = ["body", "headers", "path"])]
    failed: bool,

    /// Ask where a request with this body would go now, and count nothing; - is standard input
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,

    /// A header of that request; repeat for more
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", requires = "body", value_parser = parse_header)]
    headers: Vec<(HeaderName, HeaderValue)>,

    /// The path of that request [default: /v1/chat/completions]
    #[arg(long, requires = "body")]
    path: Option<String>,

    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(Deserialize)]
struct Latest {
    decisions: Vec<Explanation>,
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parse =
        |(name, value): (&str, &str)| Some((name.parse().ok()?, value.trim().parse().ok()?));
    text.split_once(':').and_then(parse).ok_or("expected NAME: VALUE")
}

pub(super) fn run(
    ExplainFlags { id, failed, body, headers, path, admin }: ExplainFlags,
) -> anyhow::Result<()> {
    match (id, body) {
        (Some(id), _) => {
            let request = Request::get(format!("/api/decisions/{}", percent_encoded(&id)));
            admin.show(request.body("".into())?, render)
        }
        (None, Some(file)) => {
            let source = if file == Path::new("-") { Path::new("/dev/stdin") } else { &file };
            let body =
                std::fs::read(source).with_context(|| format!("cannot read {}", file.display()))?;
            let query =
                path.map(|it| format!("?path={}", percent_encoded(&it))).unwrap_or_default();
            let mut request = Request::post(format!("/api/explain{query}")).body(body.into())?;
            request.headers_mut().extend(headers);
            admin.show(request, render)
        }
        (None, None) => admin
            .show(Request::get(format!("/api/decisions?failed={failed}")).body("".into())?, list),
    }
}

fn list(Latest { decisions }: Latest) -> String {
    let row = |it: Explanation| {
        [
            or_none(Some(it.id)),
            period(it.seconds.ago),
            shortened(&or_none(Some(it.model))),
            it.summary,
        ]
    };
    match decisions.is_empty() {
        true => "No such requests yet.\n".into(),
        false => {
            titled(["REQUEST-ID", "AGO", "MODEL", "OUTCOME"], decisions.into_iter().map(row), 1..2)
        }
    }
}

fn render(request: Explanation) -> String {
    let (seconds, tenant, priority) = (&request.seconds, &request.tenant, request.priority);
    let times = [
        ("queued", seconds.queued),
        ("picked in", seconds.picking),
        ("headers after", seconds.to_headers),
        ("ended after", seconds.to_end),
    ];
    let times: Vec<_> = times
        .into_iter()
        .filter_map(|(name, it)| Some(format!("{name} {}", period(it?))))
        .collect();
    let when = |id: &String| format!("{id}, {} ago", period(seconds.ago));
    let prompt = match request.prompt_tokens {
        0 => String::new(),
        1 => "1 token".into(),
        count => format!("{count} tokens"),
    };
    let facts = [
        ("Request", Some(&request.id).filter(|it| !it.is_empty()).map(when).unwrap_or_default()),
        ("Outcome", request.summary),
        ("Path", request.path),
        ("Model", request.model),
        ("Prompt", prompt),
        ("Tenant", format!("{tenant}, priority {priority}")),
        ("Time", times.join(", ")),
        ("Config", request.config.unwrap_or_default()),
    ];
    let facts =
        facts.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| [*name, value]);
    let mut parts = vec![table(facts, 0..0)];
    for round in &request.rounds {
        parts.push(narrowing(round));
        parts.extend((!round.leaders.is_empty()).then(|| scores(round)));
    }
    parts.join("\n")
}

fn narrowing(Round { profile, picker, model, pool, candidates, filters, .. }: &Round) -> String {
    let title = format!(
        "Profile {profile}, with {picker}: {candidates} of {pool} pods are candidates for {}",
        or_none(Some(model))
    );
    let mut left = *candidates;
    let rows = filters.iter().map(|filter| {
        left = left.saturating_sub(filter.removed);
        let mut names: Vec<_> = filter.pods.iter().map(|it| it.name.as_str()).collect();
        names.extend((filter.removed as usize > names.len()).then_some("…"));
        [filter.name.clone(), filter.removed.to_string(), left.to_string(), names.join(", ")]
    });
    match filters.is_empty() {
        true => printable(&title) + "\n",
        false => {
            printable(&title)
                + "\n\n"
                + &titled(["FILTER", "REMOVED", "LEFT", "PODS REMOVED"], rows, 1..3)
        }
    }
}

/// A column for each leader.
fn scores(Round { leaders, scorers, .. }: &Round) -> String {
    fn row(name: &str, cells: impl Iterator<Item = String>) -> Vec<String> {
        [name.to_owned()].into_iter().chain(cells).collect()
    }
    let (pods, score) = (leaders.iter(), |it: &f32| format!("{it:.3}"));
    let mut rows = vec![
        row("", ["WINNER", "RUNNER-UP"].into_iter().take(leaders.len()).map(String::from)),
        row("Pod", pods.clone().map(|it| shortened(&it.pod.name))),
        row("  address", pods.clone().map(|it| it.pod.address.to_string())),
        row("  in flight", pods.clone().map(|it| it.inflight.to_string())),
    ];
    if leaders.iter().any(|it| it.cached_tokens.is_some()) {
        rows.push(row("  cached tokens", pods.clone().map(|it| or_none(it.cached_tokens))));
    }
    for scorer in scorers {
        rows.push(row(
            &format!("{} × {}", scorer.name, scorer.weight),
            scorer.scores.iter().map(score),
        ));
        let inputs = scorer
            .inputs
            .iter()
            .map(|it| or_none(it.map(|it| (f64::from(it) * 1e4).round() / 1e4)));
        rows.extend(scorer.input.as_ref().map(|meaning| row(&format!("  {meaning}"), inputs)));
    }
    rows.push(row("Total", pods.map(|it| or_none(it.total.as_ref().map(score)))));
    table(rows, 1..usize::MAX)
}
