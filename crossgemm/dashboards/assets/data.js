// The embedded results, and the page's state, which lives in the URL.

const data = JSON.parse(document.getElementById("data").textContent);

const unique = (values) => [...new Set(values)];
const keyOf = (...parts) => JSON.stringify(parts);
const formatOf = ({ workload, variant }) => data.labels[`${workload} ${variant}`];
/** The options in full, where the label leaves some out. */
const optionsOf = (row) => !row.format.endsWith(row.variant) && row.variant;

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

const runs = new Map(data.runs.map((run) => [run.id, run]));
for (const sameMinute of groupBy(runs.values(), (run) => run.date).values()) {
  // Only their seconds tell such runs apart.
  if (sameMinute.length > 1) for (const run of sameMinute) run.date += /T\d\d:\d\d(:\d\d)/.exec(run.started)?.[1] ?? "";
}
for (const run of runs.values()) {
  run.current = new Set(run.current.map(([workload, variant]) => formatOf({ workload, variant })));
}

const allRows = data.rows.map((values, number) => {
  const row = data.evidence[number];
  data.columns.forEach((column, index) => (row[column] = values[index]));
  row.format = formatOf(row);
  row.id = keyOf(row.run, row.format, row.shape, row.provider);
  return row;
});
const rowsById = new Map(allRows.map((row) => [row.id, row]));
for (const step of data.history) {
  for (const change of step.changes) allRows[change.row].step = { ...change, of: step };
}

const BASELINES = ["vendor", "torch"];
const KNOWN_PROVIDERS = ["triton", "native", ...BASELINES, "inductor"];
const present = unique([...allRows, ...data.compiled].map((row) => row.provider));
const plugins = present.filter((name) => !KNOWN_PROVIDERS.includes(name));
const providers = [...KNOWN_PROVIDERS.filter((name) => present.includes(name)), ...plugins];

/** Every baseline that some of these rows have. */
const rivalsIn = (rows) => (rows.some((row) => row.k === 0 && row.speedup_vs_inductor != null) ? [...BASELINES, "inductor"] : BASELINES);

const rivalOf = (row, rival) => rowsById.get(keyOf(row.run, row.format, row.shape, rival));

/** Without a product there is no library call, and inductor takes the vendor's place. */
function baselinesOf(rows) {
  const runsIn = (name) => rows.some((row) => row.provider === name && row.status !== "unsupported");
  return rows.every((row) => row.k === 0) && runsIn("inductor") && !runsIn("vendor") ? ["inductor", "torch"] : BASELINES;
}

const FIRST_VIEW = !allRows.length && data.compiled.length ? "portability" : "overview";

let state = new URLSearchParams();

/** The link to the present state with some changes. An empty value is left out. */
function linkTo(changes) {
  const next = new URLSearchParams(state);
  for (const [name, value] of Object.entries(changes)) {
    next.delete(name);
    for (const each of [value].flat()) if (each) next.append(name, each);
  }
  next.set("view", next.get("view") ?? FIRST_VIEW); // a bare "#" would scroll to the top
  return `#${next}`;
}

function go(changes) {
  location.hash = linkTo(changes);
}

/** The URL's value if it is one of `options`, else the fallback. */
function chosen(name, options, fallback = "") {
  return options.includes(state.get(name)) ? state.get(name) : fallback;
}

const isShown = (provider) => !state.getAll("hide").includes(provider);

/** The rows of the chosen run, of every run, or by default of each device's latest. */
function rowsInScope() {
  const run = chosen("run", ["all", ...runs.keys()]);
  if (run === "all" && state.get("view") === "rows") return allRows;
  if (runs.has(run)) return allRows.filter((row) => row.run === run);
  return allRows.filter((row) => runs.get(row.run).current.has(row.format));
}
