// Page elements. Strings become text nodes and are never parsed as HTML.

function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value != null && value !== false) element.setAttribute(key, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false && child !== "") element.append(child);
  }
  return element;
}

// Figures are written as `crossgemm report` writes them.
const orBlank = (format) => (value) => (value == null ? "" : format(value));
const amount = orBlank((value) => (value >= 99.95 ? value.toFixed(0) : value.toPrecision(3)));
const ratio = orBlank((value) => `${value >= 0.001 ? value.toFixed(3) : value.toExponential(1)}×`);
const share = orBlank((value) => `${(value * 100).toFixed(0)}%`);
const signedShare = orBlank((value) => `${value < 0 ? "−" : "+"}${Math.abs(value * 100).toFixed(1)}%`);
const scientific = orBlank((value) => (value ? value.toExponential(1) : "0"));
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function withInterval(value, low, high, format) {
  return low == null ? format(value) : `${format(value)} (${format(low)} to ${format(high)})`;
}

function speedupText(row, rival) {
  const column = `speedup_vs_${rival}`;
  return withInterval(row[column], row[`${column}_low`], row[`${column}_high`], ratio);
}

const LEFT_TO_TRITON = "left to triton";

// Each has a sign of its own, so that colour never carries the meaning alone.
const SIGNS = new Map([
  ["ok", "✓"], ["incorrect", "✕"], ["failed", "!"], ["timeout", "…"], ["unsupported", "∅"], [LEFT_TO_TRITON, "→"],
  ["slower", "▲"], ["faster", "▼"], ["same", "="], ["inconclusive", "?"], ["broken", "✕"], ["fixed", "✓"],
]);

function badge(status, text = status) {
  const sign = SIGNS.has(status) && h("span", { "aria-hidden": "true" }, `${SIGNS.get(status)} `);
  return h("span.badge", { "data-status": status }, sign, text);
}

const rowBadge = (row) => h("span", { title: row.reason }, badge(row.outcome));
const notMeasured = () => badge("not measured");
const muted = (...content) => h("span.muted", null, ...content);
const note = (...content) => h("p.note", null, ...content);
const notice = (...content) => h("p.notice", null, ...content);
const section = (title, ...content) => h("section", null, h("h2", null, title), ...content);

// Okabe and Ito's colours are in the style sheet. Plugins take the last three in turn.
function providerSlot(name) {
  if (!providers.includes(name)) return "both"; // the faster of triton and native
  const known = KNOWN_PROVIDERS.indexOf(name);
  return known >= 0 ? known : KNOWN_PROVIDERS.length + (plugins.indexOf(name) % 3);
}

const providerLabel = (name) => h("span.provider", { "data-slot": providerSlot(name) }, name);

const evidenceLink = (row, ...content) =>
  h("a", { href: linkTo({ row: row.id }) }, ...content);

// On a phone each line becomes a card, in which all cells but these carry their column's title.
const SELF_EVIDENT = ["#", "Device", "Run", "Model", "Workload", "M×N×K", "Layer", "Provider", "Status"];

/** Columns are {title, cell, numeric}. A `title` may be an element. */
function table(columns, items) {
  const classOf = (column) => (column.numeric ? "number" : null);
  const heading = (c) => h("th", { scope: "col", class: classOf(c), "aria-sort": c.order }, c.title);
  const labels = columns.map(({ title }) => title.textContent ?? title).map((text) => !SELF_EVIDENT.includes(text) && text);
  const line = (item) => h("tr", null, columns.map((c, index) => h("td", { class: classOf(c), "data-label": labels[index] }, c.cell(item))));
  return h("div.scroll", { tabindex: 0 },
    h("table", null, h("thead", null, h("tr", null, columns.map(heading))), h("tbody", null, items.map(line))));
}

const PAGE_LINES = 100;

/** Draws long tables a page at a time, which keeps the page quick with any number of rows. */
function pagedTable(columns, items) {
  const holder = h("div");
  const show = (count) => {
    const more = count < items.length && h("button.more", { type: "button", click: () => {
      show(count * 3);
      (holder.querySelector("button.more") ?? holder.firstChild).focus({ preventScroll: true });
    } }, `Show more (${count} of ${items.length})`);
    holder.replaceChildren(table(columns, items.slice(0, count)), more || "");
  };
  show(PAGE_LINES);
  return holder;
}

/** `options` are values, or pairs of value and label. */
function selector(name, label, options, value) {
  const option = (entry) => {
    const [key, text] = Array.isArray(entry) ? entry : [entry, entry];
    return h("option", { value: key, selected: key === value }, text);
  };
  return h("label.field", null, h("span", null, label),
    h("select", { id: `filter-${name}`, change: (event) => go({ [name]: event.target.value }) }, options.map(option)));
}

/** Narrows rows to one value of a column, or to any where `anyLabel` offers that. */
function narrow(filters, rows, name, label, column, anyLabel) {
  const options = unique(rows.map((row) => row[column]));
  const value = chosen(name, options, anyLabel ? "" : options[0]);
  if (options.length > (anyLabel ? 1 : 0) || value) {
    filters.push(selector(name, label, anyLabel ? [["", anyLabel], ...options] : options, value));
  }
  return value ? rows.filter((row) => row[column] === value) : rows;
}

const runLabel = (run) => `${run.date} · ${run.device.name} · ${run.suite}`;

function runFilter(...extra) {
  const each = [...runs.values()].reverse().map((run) => [run.id, runLabel(run)]);
  return runs.size > 1 && selector("run", "Run", [["", "Latest"], ...extra, ...each], state.get("run"));
}

/** The legend of every plot, and the filter too. */
function providerFilter(rows) {
  const names = new Set(rows.map((row) => row.provider));
  const hidden = state.getAll("hide");
  const toggle = (name) => h("button.chip", {
    type: "button",
    id: `provider-${providers.indexOf(name)}`,
    "aria-pressed": String(isShown(name)),
    click: () => go({ hide: isShown(name) ? [...hidden, name] : hidden.filter((other) => other !== name) }),
  }, providerLabel(name));
  return h("div.field.chips", { role: "group", "aria-label": "Providers" }, h("span", null, "Providers"),
    h("div", null, providers.filter((name) => names.has(name)).map(toggle)));
}
