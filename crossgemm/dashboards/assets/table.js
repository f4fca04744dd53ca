// The sortable table of rows, and its CSV.

function speedupCell(row, name) {
  const rival = rivalOf(row, name);
  if (row.median_us == null || rival === row) return "";
  if (!rival) return BASELINES.includes(name) ? notMeasured() : "";
  if (rival.status !== "ok") return rowBadge(rival);
  return h("span", { title: speedupText(row, name) }, ratio(row[`speedup_vs_${name}`]));
}

/** The name that a fused workload's brief shape leaves out. */
const layerOf = (row) => row.brief_shape !== row.shape && row.name;
const shapeLink = (row) => evidenceLink(row, layerOf(row) ? h("span", { title: row.name }, row.brief_shape) : row.brief_shape);

const figureColumn = (key, title, format) => ({ key, title, numeric: true, cell: (row) => format(row[key]) });
const textColumn = (key, title) => ({ key, title, cell: (row) => row[key] });

const ROW_COLUMNS = [
  textColumn("device", "Device"),
  { key: "started", title: "Run", cell: (row) => runs.get(row.run).date },
  textColumn("format", "Workload"),
  { key: "m", title: "M×N×K", always: true, cell: shapeLink },
  { key: "name", title: "Layer", cell: (row) => layerOf(row) && muted(row.name) },
  { key: "provider", title: "Provider", always: true, cell: (row) => providerLabel(row.provider) },
  { key: "status", title: "Status", always: true, cell: rowBadge },
  figureColumn("median_us", "µs", amount),
  ...[...BASELINES, "inductor"].map((name) => ({ key: `speedup_vs_${name}`, title: `vs ${name}`, numeric: true, cell: (row) => speedupCell(row, name) })),
  figureColumn("tflops", "TFLOP/s", amount),
  figureColumn("gbps", "GB/s", amount),
  figureColumn("roofline_share", "Roofline", share),
  figureColumn("error", "Error", scientific),
  { key: "flags", title: "Flags", cell: (row) => row.flags && muted(row.flags) },
];

/** Rows without the figure come last, whichever way the rest go. */
function sortedRows(rows, key, direction) {
  const order = (a, b) => (a < b ? -direction : a > b ? direction : 0);
  return [...rows].sort((a, b) => (a[key] == null) - (b[key] == null) || order(a[key], b[key]));
}

/** A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = value.replace(/[\s\x00-\x1f]+/g, " ").trim().replace(/^[=+\-@]/, "'$&");
  return /[",]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function downloadCsv(rows) {
  const lines = [data.columns, ...rows.map((row) => data.columns.map((column) => row[column]))];
  const text = lines.map((line) => `${line.map(csvCell).join(",")}\n`).join("");
  h("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: "crossgemm.csv" }).click();
}

function rowsSection(title, rows) {
  const key = chosen("sort", ROW_COLUMNS.map((column) => column.key));
  const descending = state.has("descending");
  const ordered = key ? sortedRows(rows, key, descending ? -1 : 1) : rows;
  const oneRunEach = unique(rows.map((row) => row.run)).length === unique(rows.map((row) => row.device)).length;
  const isTelling = ({ key, always, numeric }) => {
    if (key === "speedup_vs_inductor") return rivalsIn(rows).includes("inductor");
    if (always || numeric) return always || rows.some((row) => row[key] != null);
    if (key === "name") return rows.every((row) => row.format === rows[0].format) && rows.some(layerOf);
    if (key === "flags") return rows.some((row) => row.flags);
    return !(key === "started" && oneRunEach) && rows.some((row) => row[key] !== rows[0][key]);
  };
  const columns = ROW_COLUMNS.filter(isTelling).map((column) => ({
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
      h("button", { type: "button", id: "download", click: () => downloadCsv(ordered) }, "Download CSV")),
    rows.length ? pagedTable(columns, ordered) : h("p.empty", null, "No row matches these filters."));
}

function rowsView(filters) {
  filters.push(runFilter(["all", "Every run"]));
  let rows = narrow(filters, rowsInScope(), "device", "Device", "device", "All devices");
  rows = narrow(filters, rows, "workload", "Workload", "format", "All workloads");
  rows = narrow(filters, rows, "regime", "Regime", "regime", "All regimes");
  rows = narrow(filters, rows, "status", "Status", "outcome", "Any status");
  filters.push(providerFilter(rows));
  const devices = unique(rows.map((row) => row.device));
  return rowsSection(devices.length === 1 ? devices[0] : "Results", rows.filter((row) => isShown(row.provider)));
}
