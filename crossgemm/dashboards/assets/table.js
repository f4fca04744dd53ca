// The sortable table of rows, and its CSV.

function speedupCell(row, baseline) {
  const rival = rivalOf(row, baseline);
  if (row.median_us == null || !rival || rival === row) return "";
  if (rival.status !== "ok") return rowBadge(rival);
  return h("span", { title: speedupText(row, baseline) }, weakMark(rival.weakness), ratio(speedupOf(row, baseline)[0]));
}

/** The name that a fused workload's brief shape leaves out. */
const layerOf = (row) => row.brief_shape !== row.shape && row.name;
const shapeLink = (row) => evidenceLink(row, layerOf(row) ? h("span", { title: row.name }, row.brief_shape) : row.brief_shape);

const figureColumn = (key, title, format) => ({ key, title, numeric: true, cell: (row) => format(row[key]) });
const textColumn = (key, title) => ({ key, title, cell: (row) => row[key] });

const speedupColumn = (baseline) => ({
  key: `speedup_vs_${baseline}`,
  title: `vs ${baseline}`,
  numeric: true,
  value: (row) => speedupOf(row, baseline)[0],
  cell: (row) => speedupCell(row, baseline),
});

const rowColumns = (baselines) => [
  textColumn("device", "Device"),
  { key: "started", title: "Run", cell: (row) => runs.get(row.run).date },
  { key: "method", title: "Method", value: (row) => runs.get(row.run).method, cell: (row) => runs.get(row.run).method },
  textColumn("format", "Workload"),
  { key: "m", title: "M×N×K", always: true, cell: shapeLink },
  { key: "name", title: "Layer", cell: (row) => layerOf(row) && muted(row.name) },
  { key: "provider", title: "Provider", always: true, cell: (row) => providerLabel(row.provider) },
  { key: "status", title: "Status", always: true, cell: rowBadge },
  figureColumn("median_us", "µs", amount),
  speedupColumn(BEST),
  textColumn("best", "Best rival"),
  ...baselines.filter((name) => name !== BEST).map(speedupColumn),
  figureColumn("tflops", "TFLOP/s", amount),
  figureColumn("gbps", "GB/s", amount),
  figureColumn("roofline_share", "Roofline", share),
  figureColumn("error", "Kernel error", scientific),
  { key: "flags", title: "Flags", cell: (row) => row.flags && muted(row.flags) },
].map((column) => ({ value: (row) => row[column.key], ...column }));

/** Rows without the figure come last, whichever way the rest go. */
function sortedRows(rows, value, direction) {
  const order = (a, b) => (a < b ? -direction : a > b ? direction : 0);
  return [...rows].sort((a, b) => (value(a) == null) - (value(b) == null) || order(value(a), value(b)));
}

/** A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = value.replace(/[\s\x00-\x1f]+/g, " ").trim().replace(/^[=+\-@]/, "'$&");
  return /[",]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function downloadCsv(rows, baseline) {
  const added = USUAL_BASELINES.includes(baseline) ? [] : ["", "_low", "_high"].map((bound) => `speedup_vs_${baseline}${bound}`);
  const line = (row) => [...data.columns.map((column) => row[column]), ...added.map((_, index) => speedupOf(row, baseline)[index])];
  const lines = [[...data.columns, ...added], ...rows.map(line)];
  const text = lines.map((line) => `${line.map(csvCell).join(",")}\n`).join("");
  h("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: "crossgemm.csv" }).click();
}

function rowsSection(title, rows, baseline) {
  const all = rowColumns(unique([baseline, "vendor", "torch"]));
  const key = chosen("sort", all.map((column) => column.key));
  const descending = state.has("descending");
  const ordered = key ? sortedRows(rows, all.find((column) => column.key === key).value, descending ? -1 : 1) : rows;
  const oneRunEach = unique(rows.map((row) => row.run)).length === devicesOf(rows).length;
  const isTelling = ({ key, always, numeric, value }) => {
    if (always || numeric) return always || rows.some((row) => value(row) != null);
    if (key === "name") return rows.every((row) => row.format === rows[0].format) && rows.some(layerOf);
    if (key === "flags" || key === "best") return rows.some(value);
    return !(key === "started" && oneRunEach) && rows.some((row) => value(row) !== value(rows[0]));
  };
  const columns = all.filter(isTelling).map((column) => ({
    ...column,
    order: column.key === key && (descending ? "descending" : "ascending"),
    title: h("button", {
      type: "button",
      id: `sort-${column.key}`,
      click: () => go({ sort: column.key, descending: column.key === key && !descending ? "1" : "" }),
    }, column.title),
  }));
  return h("section", null,
    h("div.masthead", null,
      h("h2", null, title, " ", muted(plural(rows.length, "row"))),
      h("button", { type: "button", id: "download", click: () => downloadCsv(ordered, baseline) }, "Download CSV")),
    rows.length ? pagedTable(columns, ordered) : empty("No row matches these filters."));
}

async function rowsView() {
  const isEveryRun = state.get("run") === "all";
  const scope = await (isEveryRun ? loadScope(new Map(data.runs.map((run) => [run, null]))) : chosenScope());
  const filters = [runFilter(["all", "Every run"]), !isEveryRun && methodFilter(chosenMethod())];
  let rows = narrowToDevice(filters, scope.rows, "All devices");
  const baseline = chooseBaseline(filters, rows);
  rows = narrow(filters, rows, "workload", "Workload", "format", "All workloads");
  rows = narrow(filters, rows, "band", "Tokens", "band", "Any number");
  rows = narrow(filters, rows, "status", "Status", "outcome", "Any status");
  const names = devicesOf(rows);
  return [
    filterBar(filters, providerFilter(rows)),
    rowsSection(names.length === 1 ? names[0] : "Results", rows.filter((row) => isShown(row.provider)), baseline),
  ];
}
