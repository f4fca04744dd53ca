// The embedded results. The index is read at once, and any other part when a view needs it.

const byId = (id) => document.getElementById(id);
const unique = (values) => [...new Set(values)];
const keyOf = (...parts) => JSON.stringify(parts);
const sum = (values) => values.reduce((total, value) => total + value, 0);

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

function unpack(name) {
  const binary = atob(byId(`part-${name}`).textContent);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

async function readPart(name) {
  const element = byId(`part-${name}`);
  return element.type === "application/json" ? JSON.parse(element.textContent) : unpack(name).json();
}

/** Records from a list of values for each key. */
function records(columns) {
  const entries = Object.entries(columns);
  return (entries[0]?.[1] ?? []).map((_, index) => Object.fromEntries(entries.map(([key, values]) => [key, values[index]])));
}

const data = JSON.parse(byId("part-index").textContent);

const runs = new Map(data.runs.map((run, number) => [run.id, Object.assign(run, { number })]));
for (const sameMinute of groupBy(runs.values(), (run) => keyOf(run.device, run.date)).values()) {
  // Only their seconds tell such runs apart.
  if (sameMinute.length > 1) for (const run of sameMinute) run.date += /T\d\d:\d\d(:\d\d)/.exec(run.started)?.[1] ?? "";
}
const defaultRuns = new Map(data.defaults.map((id) => [runs.get(id).device, runs.get(id)]));
const isMeasured = (device) => Boolean(defaultRuns.get(device).method);
const devices = [...defaultRuns.keys()].sort((a, b) => isMeasured(b) - isMeasured(a) || a.localeCompare(b));
const devicesOf = (items) => {
  const names = new Set(items.map((item) => item.device));
  return devices.filter((name) => names.has(name));
};
const methods = new Map(data.methods.map((method, number) => [method.name, { ...method, number }]));

const rowId = (row, provider = row.provider) => keyOf(row.run, row.format, row.shape, provider);
const rowsById = new Map();

/** Gives the run its rows, scores and geomeans. */
async function loadRun(run) {
  if (run.rows) return;
  const part = await readPart(`run-${run.number}`);
  Object.assign(run, part, {
    rows: records(part.rows),
    scores: records(part.scores),
    geomeans: new Map(records(part.geomeans).map((geomean) => [keyOf(geomean.format, geomean.provider, geomean.rival), geomean])),
  });
  for (const row of run.rows) rowsById.set((row.id = rowId(row)), row);
}

/** The row that an id names, if the page has it. */
async function findRow(id) {
  const run = data.runs.find((each) => id.startsWith(`[${JSON.stringify(each.id)},`));
  if (run) await loadRun(run);
  return rowsById.get(id);
}

const BEST = "best";
const USUAL_BASELINES = [BEST, "vendor", "inductor", "torch", "triton"]; // these have columns
const baselineName = (baseline) => (baseline === BEST ? "the best rival" : baseline);

const present = unique([...data.providers, ...data.compiled.map((cell) => cell.provider)]);
const plugins = present.filter((name) => !data.ours.includes(name) && !data.libraries.includes(name));
const providers = unique([...data.ours, ...plugins, "vendor", ...data.libraries.filter((name) => name !== "torch"), "torch"])
  .filter((name) => present.includes(name));
const providersOf = (items) => {
  const names = new Set(items.map((item) => item.provider));
  return providers.filter((name) => names.has(name));
};
const isOnTrial = (provider) => !data.libraries.includes(provider);

/** `where` is anything with a run and a format, such as a row. */
const geomeanOf = (where, provider, baseline) => runs.get(where.run).geomeans.get(keyOf(where.format, provider, baseline));
const rivalOf = (row, baseline) => rowsById.get(rowId(row, baseline === BEST ? row.best : baseline));

/** The speed-up and its interval. Each may be absent. */
function speedupOf(row, baseline) {
  if (!USUAL_BASELINES.includes(baseline)) return row.over?.find(([name]) => name === baseline)?.[1] ?? [];
  return ["", "_low", "_high"].map((bound) => row[`speedup_vs_${baseline}${bound}`]);
}

const speedupText = (row, baseline) => withInterval(speedupOf(row, baseline), ratio);
