// The latest requests, and the reasons for one of them.

import { NONE, bar, byId, element, fill, name, number, period, podName, span, table } from "./parts.js";

// Until one is chosen, the reasons are those of the latest request.
let pinned = null;

const fullScore = (round) => round.scorers.reduce((sum, it) => sum + it.weight, 0);
const scoreBar = (score, full) => (score == null ? NONE : [score.toFixed(2), bar(score / full)]);
const note = (...children) => element("small", { className: "quiet" }, ...children);

function scores(round) {
  const row = (title, cell) => ({ title, cell });
  const scorer = (it) =>
    row([`${it.name} × ${it.weight}`, note(it.input)], (_, place) => [
      scoreBar(it.scores[place], 1),
      it.input && note(number(it.inputs[place], 4)),
    ]);
  const rows = [
    row("In flight", (leader) => number(leader.inflight)),
    row("Cached tokens", (leader) => number(leader.cachedTokens)),
    ...round.scorers.map(scorer),
    row(element("b", {}, "Total"), (leader) => element("b", {}, scoreBar(leader.total, fullScore(round)))),
  ];
  const column = (leader, place) => ({
    title: [note(["winner", "runner-up"][place] ?? "then"), podName(leader.pod.name, [leader.pod.address])],
    cell: (it) => it.cell(leader, place),
  });
  return table([{ title: "", cell: (it) => it.title }, ...round.leaders.map(column)], rows);
}

function removals({ name, removed, pods }) {
  const names = pods.map((pod) => pod.name).concat(removed > pods.length ? ["…"] : []);
  return element("p", {}, `${name} removed ${removed ? `${number(removed)}: ${names.join(", ")}` : "none"}`);
}

const reasons = (round) => [
  element("h3", {}, `Profile ${round.profile}, with ${round.picker}`),
  element("p", {}, `${number(round.candidates)} of ${number(round.pool)} pods are candidates for `, name(round.model)),
  round.filters.map(removals),
  round.leaders.length > 0 && scores(round),
];

function explain(request) {
  const { queued, picking, toHeaders, toEnd } = request.seconds;
  const times = Object.entries({ queued, "picked in": picking, "headers after": toHeaders, "ended after": toEnd });
  const facts = {
    Request: request.id,
    Outcome: span(request.failed ? "bad" : "", request.summary),
    Model: request.model,
    Prompt: request.promptTokens > 0 && `${number(request.promptTokens)} token${request.promptTokens > 1 ? "s" : ""}, to ${request.path}`,
    Tenant: `${request.tenant}, priority ${request.priority}`,
    Time: times.filter(([, it]) => it != null).map(([what, it]) => `${what} ${period(it)}`).join(", "),
    Config: request.config,
  };
  const fact = ([term, value]) => [element("dt", {}, term), element("dd", {}, value)];
  fill("decision", element("dl", {}, Object.entries(facts).filter(([, it]) => it).map(fact)), request.rounds.map(reasons));
}

export function pin(request) {
  pinned = request;
  explain(request);
}

export function unpin() {
  pinned = null;
}

// The id of the chosen request, while there is more to learn of it.
export const openPinnedId = () => pinned?.seconds?.toEnd === null && pinned.id;

export function showMissing(message) {
  pinned = {};
  fill("decision", element("p", { className: "warn" }, message));
}

const total = (place) => ({ rounds: [round] }) =>
  round ? scoreBar(round.leaders[place]?.total, fullScore(round)) : NONE;

// Emptying the search box goes back to the latest request.
function choose(request) {
  byId("id").value = request.id || NONE;
  pin(request);
}

const COLUMNS = [
  { title: "Request", cell: (it) => element("button", { onclick: () => choose(it) }, name(it.id)) },
  { title: "Model", cell: (it) => name(it.model) },
  { title: "Pod", cell: (it) => podName(it.pod?.name ?? "") },
  { title: "Outcome", cell: (it) => span(it.failed ? "bad" : "", it.seconds.toEnd == null ? it.outcome : (it.status ?? it.outcome)) },
  { title: "Winner", figure: true, cell: total(0) },
  { title: "Runner-up", figure: true, cell: total(1) },
];

export function showDecisions(decisions) {
  fill("decisions", table(COLUMNS, decisions, "No such requests yet."));
  if (!pinned && decisions.length > 0) explain(decisions[0]);
}
