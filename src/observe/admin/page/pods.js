// The table of pods. A large pool shows its first rows, under a map of them all.

import { bar, byId, chart, element, fill, number, percent, period, podName, printable, span, table } from "./parts.js";

const FIRST_ROWS = 15;
const MORE_ROWS = 100;
const WORST_FIRST = ["failing", "ejected", "unlisted", "unmeasured", "draining", "serving"];
const collator = new Intl.Collator("en", { numeric: true });

const view = { pods: [], sortedBy: "State", direction: 1, rows: FIRST_ROWS };

const details = (pod) => [...Object.entries(pod.labels).map((pair) => pair.join("=")), ...(pod.serves ?? [])];
const load = (pod) => pod.inflight + (pod.otherReplicas ?? 0);
const most = (values) => values.reduce((a, b) => Math.max(a, b ?? 0), 0);
const figure = (title, hint, key, show = number) => ({ title, hint, key, figure: true, cell: (pod) => show(key(pod)) });

function columns() {
  const topLoad = most(view.pods.flatMap((pod) => pod.trend));
  const topShare = most(view.pods.map((pod) => pod.share));
  const hasStore = view.pods.some((pod) => pod.otherReplicas !== null);
  const cause = ({ health }) => health.state !== "healthy" && ` (${health.cause})`;
  return [
    { title: "Pod", key: (pod) => pod.name, cell: (pod) => podName(pod.name, details(pod)) },
    { title: "Address", key: (pod) => pod.address, cell: (pod) => span("quiet", pod.address) },
    {
      title: "State",
      key: (pod) => WORST_FIRST.indexOf(pod.condition),
      cell: (pod) => span(pod.condition, pod.condition, cause(pod)),
    },
    { title: "Load", hint: "Our count over the last minute", cell: (pod) => chart(pod.trend, topLoad) },
    figure("Ours", "Requests in flight, by this podpick's count", (pod) => pod.inflight),
    hasStore && figure("Others", "Requests in flight from the other replicas", (pod) => pod.otherReplicas),
    figure("Running", "By the engine's count", (pod) => pod.engine?.running),
    figure("Waiting", "In the engine's queue", (pod) => pod.engine?.waiting),
    figure("Cache", "KV cache in use", (pod) => pod.engine?.cacheUse, (it) => [percent(it), bar(it)]),
    figure("Oldest", "The age of the oldest open request", (pod) => pod.oldestSeconds, period),
    figure("Scraped", "The age of the engine's figures", (pod) => pod.scrapeAgeSeconds, period),
    figure("Errors", "5xx responses in the last minute", (pod) => pod.errors, (it) => span(it ? "bad" : "", number(it))),
    figure("Share", "Of this podpick's requests in the last minute", (pod) => pod.share, (it) => [percent(it), bar(it / topShare)]),
  ].filter(Boolean);
}

function sortable(column) {
  if (!column.key) return column;
  const isSorted = column.title === view.sortedBy;
  const onclick = () => {
    view.direction = isSorted ? -view.direction : column.figure ? -1 : 1;
    view.sortedBy = column.title;
    draw();
  };
  const order = isSorted ? (view.direction > 0 ? "ascending" : "descending") : null;
  return { ...column, order, title: element("button", { onclick }, column.title) };
}

function square(pod, top) {
  const isWell = pod.condition === "serving";
  const node = element("span", {
    className: isWell ? "" : pod.condition,
    title: printable(`${pod.name}: ${pod.condition}, ${load(pod)} in flight`),
    onclick: () => {
      byId("search").value = pod.name;
      draw();
    },
  });
  node.style.opacity = isWell ? 0.18 + (0.82 * load(pod)) / (top || 1) : 1;
  return node;
}

function draw() {
  const wanted = byId("search").value.trim().toLowerCase();
  const isWanted = (pod) =>
    [pod.name, pod.address, pod.condition, ...details(pod)].some((it) => it.toLowerCase().includes(wanted));
  const all = columns();
  // The column is gone if podpick has come back without a store.
  const { key } = all.find((it) => it.title === view.sortedBy) ?? all[0];
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a ?? -1) - (b ?? -1));
  // Where not all fit, the busiest are the ones to see.
  const byShare = (a, b) => view.pods.length > FIRST_ROWS && compare(b.share, a.share);
  const pods = view.pods.filter(isWanted)
    .sort((a, b) => view.direction * compare(key(a), key(b)) || byShare(a, b) || compare(a.name, b.name));
  fill("pods", table(all.map(sortable), pods.slice(0, view.rows), wanted ? "No pod matches." : "The pool has no pods."));

  const left = pods.length - view.rows;
  byId("more").hidden = left <= 0;
  fill("more", `Show ${Math.min(left, MORE_ROWS)} more of ${number(pods.length)}`);
}

export function showPods(pods) {
  view.pods = pods;
  const count = (condition) => pods.filter((pod) => pod.condition === condition).length;
  fill("conditions", WORST_FIRST.filter(count).map((it) => span(it, `${number(count(it))} ${it}`)));
  const top = most(pods.map(load));
  const legend = element("small", { className: "quiet" }, `A square for each pod. The strongest blue is ${number(top)} in flight.`);
  fill("map", pods.length > FIRST_ROWS && [pods.map((pod) => square(pod, top)), legend]);
  draw();
}

byId("search").oninput = draw;
byId("more").onclick = () => {
  view.rows += MORE_ROWS;
  draw();
};
