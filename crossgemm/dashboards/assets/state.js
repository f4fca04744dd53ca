// The page's state, which lives in the URL, and the runs that it selects.

const FIRST_VIEW = "overview";
// These outlast a change of view.
const SHARED_STATE = ["theme", "method", "run", "device", "workload", "baseline", "hide"];

let state = new URLSearchParams();
/** What the URL asked for and the view lacks, in words. */
let misses = [];

/** The link to the present state with some changes. An empty value is left out. */
function linkTo(changes) {
  const next = new URLSearchParams(state);
  if (changes.view) for (const name of unique(next.keys())) if (!SHARED_STATE.includes(name)) next.delete(name);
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

/** The URL's value if it is one of `options`, else the fallback, which the view then owns up to. */
function chosen(name, options, fallback = "") {
  const wanted = state.get(name);
  if (options.includes(wanted)) return wanted;
  if (wanted) misses.push(`There is no ${name} “${wanted}” here${fallback ? `, so this is ${fallback}` : ""}.`);
  return fallback;
}

const isShown = (provider) => !state.getAll("hide").includes(provider);
const chosenRun = () => runs.get(state.get("run"));

/** Times of two methods are never shown together. Unless one is named, the run or device decides. */
function chosenMethod(fallback = data.methods[0]?.name) {
  const implied = defaultRuns.get(state.get("device"))?.method;
  return methods.get(chosenRun()?.method || chosen("method", [...methods.keys()], implied || fallback));
}

/** The runs that stand for each device by this method, each with the workloads that it stands for. */
function currentRuns(method) {
  const unmeasured = data.interpreted.filter(([id]) => !isMeasured(runs.get(id).device));
  return new Map([...(method?.current ?? []), ...unmeasured].map(([id, formats]) => [runs.get(id), formats]));
}

/** The runs, rows and scores of these runs. Null for a run's workloads means all of them. */
async function loadScope(formatsByRun) {
  const scope = { runs: [...formatsByRun.keys()], rows: [], scores: [] };
  for (const [run, formats] of formatsByRun) {
    await loadRun(run);
    for (const row of run.rows) if (formats?.includes(row.format) ?? true) scope.rows.push(row);
    for (const score of run.scores) {
      if (formats?.includes(score.label) ?? true) scope.scores.push({ ...score, format: score.label, run: run.id, device: run.device });
    }
  }
  return scope;
}

/** The chosen run, or else each device's default ones. */
const chosenScope = () => loadScope(chosenRun() ? new Map([[chosenRun(), null]]) : currentRuns(chosenMethod()));
