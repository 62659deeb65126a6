// Asks the admin API every two seconds, and draws what it says.

import { openPinnedId, pin, showDecisions, showMissing, unpin } from "./decisions.js";
import { byId, chart, element, fill, name, number, podName, span, table } from "./parts.js";
import { showPods } from "./pods.js";

const INTERVAL_MS = 2000;
const PATIENCE_MS = 10000;
const DECISIONS = 12;

async function ask(path) {
  const response = await fetch(`api/${path}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const find = (id) => ask(`decisions/${encodeURIComponent(id)}`).then(pin, (error) => showMissing(error.message));

function showCharts({ stepSeconds, samples }) {
  const tile = (title, read, className = "") => {
    const values = samples.map(read);
    const top = Math.max(0, ...values);
    const caption = [element("b", {}, number(values.at(-1), 1)), title, span("quiet", `peak ${number(top, 1)}`)];
    const properties = { className: values.at(-1) > 0 ? className : "", title: `The last ${values.length * stepSeconds} s` };
    return element("figure", properties, element("figcaption", {}, caption), chart(values, top));
  };
  fill(
    "charts",
    tile("requests a second", (it) => it.requests / stepSeconds),
    tile("in flight", (it) => it.inflight),
    tile("waiting", (it) => it.waiting),
    tile("failures a second", (it) => it.errors / stepSeconds, "bad"),
  );
}

function showModels({ models, modelCount }) {
  const columns = [
    { title: "Model", cell: (it) => name(it.name) },
    { title: "Pods", figure: true, cell: (it) => number(it.pods) },
    { title: "In flight", figure: true, cell: (it) => number(it.inflight) },
  ];
  const left = modelCount - models.length;
  fill("models", table(columns, models, "No pod lists a model."), left > 0 && span("quiet", `and ${number(left)} more`));
}

function showFindings(findings) {
  const describe = ({ rule, endpoint, evidence, action }) => {
    const figures = Object.entries(evidence).map(([what, value]) => `${what} ${number(value, 3)}`);
    return element("p", {}, element("b", { className: "warn" }, rule), " on ", podName(endpoint), `: ${action} `, span("quiet", figures.join(", ")));
  };
  fill("findings", findings.length > 0 ? findings.map(describe) : span("quiet", "None."));
}

async function refresh() {
  try {
    const listing = `decisions?count=${DECISIONS}&failed=${byId("failed").checked}`;
    const [status, { decisions }] = await Promise.all([ask("status"), ask(listing)]);
    fill("pool", `${status.pool.namespace}/${status.pool.name}`, status.config && `, config ${status.config}`);
    showCharts(status.trend);
    showPods(status.endpoints);
    showModels(status);
    showFindings(status.findings);
    showDecisions(decisions);
    if (openPinnedId()) await find(openPinnedId());
    fill("link", span("quiet", `Updated at ${new Date().toLocaleTimeString()}`));
    document.body.classList.remove("stale");
  } catch (error) {
    fill("link", span("bad", `podpick does not answer, so these figures are old (${error.message})`));
    document.body.classList.add("stale");
  }
}

async function keepRefreshing() {
  // A redraw would undo a selection that is about to be copied.
  const isHeld = document.hidden || byId("paused").checked || !getSelection().isCollapsed;
  if (!isHeld) await refresh();
  setTimeout(keepRefreshing, INTERVAL_MS);
}

byId("failed").onchange = refresh;
byId("find").onsubmit = (event) => {
  event.preventDefault();
  const id = byId("id").value.trim();
  if (id) find(id);
};
byId("id").oninput = () => byId("id").value || unpin();
keepRefreshing();
