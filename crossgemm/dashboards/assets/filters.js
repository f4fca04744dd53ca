// The controls above a view. Each writes its choice to the URL.

// A choice that would contradict a new one is dropped.
const OUTDATED_BY = {
  method: ["run", "device", "night", "shape"],
  run: ["device"],
  device: ["night", "shape"],
  workload: ["shape"],
};

const filterBar = (...controls) => h("div.filters", { role: "group", "aria-label": "Filters" }, controls);

/** `options` are values, or pairs of value and label. */
function selector(name, label, options, value, outdated = OUTDATED_BY[name] ?? []) {
  const option = (entry) => {
    const [key, text] = Array.isArray(entry) ? entry : [entry, entry];
    return h("option", { value: key, selected: key === value }, text);
  };
  const dropped = Object.fromEntries(outdated.map((other) => [other, ""]));
  return h("label.field", null, h("span", null, label),
    h("select", { id: `filter-${name}`, change: (event) => go({ ...dropped, [name]: event.target.value }) }, options.map(option)));
}

/** Narrows rows to one value of a column, or to any where `anyLabel` offers that. */
function narrow(filters, rows, name, label, column, anyLabel) {
  const options = unique(rows.map((row) => row[column]));
  const value = chosen(name, options, anyLabel ? "" : options[0]);
  if (options.length > 1 || value) {
    filters.push(selector(name, label, anyLabel ? [["", anyLabel], ...options] : options, value));
  }
  return value ? rows.filter((row) => row[column] === value) : rows;
}

/** Offers the devices of other methods too, since choosing one brings its method along. */
function narrowToDevice(filters, items, anyLabel) {
  const here = devicesOf(items);
  const device = chosen("device", here, anyLabel ? "" : here[0]);
  const options = chosenRun() || state.has("method") ? here : devices;
  if (options.length > 1 || device) filters.push(selector("device", "Device", anyLabel ? [["", anyLabel], ...options] : options, device));
  return device ? items.filter((item) => item.device === device) : items;
}

/** What sets a method apart from the page's others. */
const briefMethod = (name) => name.split(", ").filter((part) => data.methods.some((other) => !other.name.includes(part))).join(", ");
const methodOption = (name) => [name, briefMethod(name) || name];
const runLabel = (run) => [run.date, run.device, run.suite, briefMethod(run.method)].filter(Boolean).join(" · ");

function runFilter(...extra) {
  const each = [...data.runs].reverse().map((run) => [run.id, runLabel(run)]);
  return runs.size > 1 && selector("run", "Run", [["", "Each device’s default"], ...extra, ...each], state.get("run"));
}

const methodFilter = (method) => methods.size > 1 && selector("method", "Method", [...methods.keys()].map(methodOption), method?.name);

/** Any provider of these rows, or the best rival. Runs that are not whole have only the usual ones. */
function chooseBaseline(filters, rows, fallback = BEST) {
  const timed = rows.filter((row) => row.median_us != null);
  const isWhole = timed.every((row) => runs.get(row.run).is_whole);
  const options = [BEST, ...providersOf(timed).filter((name) => isWhole || (USUAL_BASELINES.includes(name) && name !== "triton"))];
  if (!timed.length) return BEST;
  const baseline = chosen("baseline", options, fallback);
  filters.push(selector("baseline", "Baseline", options.map((name) => [name, name === BEST ? "best rival" : name]), baseline));
  return baseline;
}

/** Buttons that each add their name to the URL's list of those left out, or take it off. */
function toggles(key, label, names, face) {
  const hidden = state.getAll(key);
  const toggle = (name, index) => h("button.toggle", {
    type: "button",
    id: `${key}-${index}`,
    "aria-pressed": String(!hidden.includes(name)),
    click: () => go({ [key]: hidden.includes(name) ? hidden.filter((other) => other !== name) : [...hidden, name] }),
  }, face(name));
  return h("div.field.toggles", { role: "group", "aria-label": label }, h("span", null, label), h("div", null, names.map(toggle)));
}

/** The legend of every plot, and the filter too. */
const providerFilter = (rows) => toggles("hide", "Providers", providersOf(rows), providerLabel);
