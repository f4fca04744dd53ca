// What the figures share: colours, axes, hover labels, and opening a point's evidence.

const SYMBOLS = ["circle", "diamond", "pentagon", "square", "triangle-up", "triangle-down", "star", "hexagon", "triangle-left", "triangle-right", "bowtie", "diamond-tall"];
const STATUS_SYMBOLS = { incorrect: "x", failed: "cross", timeout: "hourglass", unsupported: "circle-open" };

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const providerColour = (name) => themed(`provider-${providerSlot(name)}`);

// Plotly reads a subset of HTML in every label.
const asText = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function hoverLabel(row, ...lines) {
  const clipped = (line) => (line.length > 60 ? `${line.slice(0, 59)}…` : line);
  const all = [`${row.provider} · ${row.shape}`, ...lines, row.flags];
  return all.filter(Boolean).map((line) => asText(clipped(line))).join("<br>");
}

// A series longer than this is drawn smaller, and without the marks that others would cover.
const CROWD = 150;
const CELLS = { across: 100, up: 40 };

/** The cell of `count` in which each value lies, on a linear axis and on a logarithmic one. */
function cellsOf(values, count) {
  const sorted = Float64Array.from(values).sort();
  const [low, high] = [sorted[0], sorted.at(-1)];
  return values.map((value) => [(value - low) / (high - low), Math.log(value / low) / Math.log(high / low)].map((part) => Math.round(part * count)));
}

/** One row for each spot of the plot. Marks are what makes Plotly slow. */
function uncovered(rows, x, y) {
  const placed = rows.filter((row) => row && y(row) != null);
  const [across, up] = [cellsOf(placed.map(x), CELLS.across), cellsOf(placed.map(y), CELLS.up)];
  return [...new Map(placed.map((row, index) => [`${across[index]},${up[index]}`, row])).values()];
}

/** One provider's marks. A null among the rows breaks the line there. */
function series(provider, rows, { x, y, hover, low, high }, extra = {}) {
  const each = (value) => rows.map((row) => (row ? value(row) : null));
  const color = providerColour(provider);
  const reach = (bound) => each((row) => (bound(row) == null ? null : Math.abs(bound(row) - y(row))));
  return {
    type: "scatter",
    mode: "lines+markers",
    name: asText(provider),
    x: each(x),
    y: each(y),
    customdata: each((row) => row.id),
    hovertext: each((row) => hoverLabel(row, ...hover(row))),
    hoverinfo: "text",
    line: { color, width: 1.25 },
    marker: { color, size: 9, opacity: 0.9, symbol: SYMBOLS[providerSlot(provider)] },
    ...(low && { error_y: { array: reach(high), arrayminus: reach(low), color, thickness: 1, width: 3 } }),
    ...extra,
  };
}

/** A series of any length. Its line still passes through every row. */
function longSeries(provider, rows, mapping, extra = {}) {
  if (rows.filter(Boolean).length <= CROWD) return series(provider, rows, mapping, extra);
  const marks = series(provider, uncovered(rows, mapping.x, mapping.y), mapping, { mode: "markers" });
  marks.marker.size = 4;
  if (marks.error_y) marks.error_y.width = 0;
  if (extra.mode === "markers") return marks;
  const joined = rows.filter((row, index) => (row ? rows[index - 1] || rows[index + 1] : rows[index - 2]));
  const [x, y] = [mapping.x, mapping.y].map((value) => joined.map((row) => row && value(row)));
  return [{ x, y, mode: "lines", hoverinfo: "skip", line: { ...marks.line, width: 0.75 } }, marks];
}

/** Reversed, so that the baselines' marks do not cover those on trial. */
const tracesOf = (rows, make) => [...groupBy(rows, (row) => row.provider)]
  .sort(([a], [b]) => providers.indexOf(b) - providers.indexOf(a))
  .flatMap(([provider, group]) => make(provider, group));

/** Rows that are not ok go in a strip above the plot, where they cannot be read as a value. */
function statusStrip(rows, x) {
  const gaps = rows.filter((row) => row.status !== "ok" && row.outcome !== FELL_BACK);
  const groups = [...groupBy(gaps, (row) => row.provider)];
  return groups.map(([provider, group], lane) => {
    const hover = (row) => [row.status, row.reason];
    const apart = [...new Map(group.map((row) => [keyOf(x(row), row.status), row])).values()];
    const trace = series(provider, apart, { x, y: () => (lane + 0.5) / groups.length, hover }, { mode: "markers", yaxis: "y2", cliponaxis: false });
    Object.assign(trace.marker, { size: 9, symbol: apart.map((row) => STATUS_SYMBOLS[row.status]) });
    return trace;
  });
}

function axis(title, extra = {}) {
  return {
    title: { text: title, standoff: 8, font: { size: 12 } },
    gridcolor: themed("grid"),
    linecolor: themed("line"),
    zeroline: false,
    automargin: true,
    ...extra,
  };
}

/** Ticks on powers of ten where the values span several, and in between where they do not. */
function logAxis(title, values, extra = {}) {
  const logs = values.filter((value) => value > 0).map(Math.log10).sort((a, b) => a - b);
  const decades = logs.length ? logs.at(-1) - logs[0] : 0;
  const steps = decades > 2.5 ? [1] : [1, 2, 5];
  const tickvals = [];
  for (let power = -9; power < 12; power++) tickvals.push(...steps.map((step) => Number(`${step}e${power}`)));
  const ticktext = tickvals.map((value) => (value < 0.001 ? value.toExponential(0) : String(value)));
  const middle = logs.length ? (logs[0] + logs.at(-1)) / 2 : 0;
  const range = decades < 1 ? { range: [middle - 0.6, middle + 0.6] } : {};
  return axis(title, { type: "log", tickvals, ticktext, ...range, ...extra });
}

/** Logarithmic, so that half as fast and twice as fast lie equally far from the line at 1×. */
function speedupAxis(title, values) {
  const logs = [0.95, 1.05, ...values].filter((value) => value > 0).map(Math.log10).sort((a, b) => a - b);
  const decades = logs.at(-1) - logs[0];
  const steps = decades > 2.5 ? [1] : decades > 1 ? [1, 2, 5] : decades > 0.4 ? [1, 1.5, 2, 3, 5, 7]
    : [1, 1.1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 4, 5, 6, 7, 8, 9, ...(decades < 0.15 ? [1.05, 9.5] : [])];
  const tickvals = [-4, -3, -2, -1, 0, 1, 2, 3].flatMap((power) => steps.map((step) => Number(`${step}e${power}`)));
  const range = [logs[0] - decades * 0.07, logs.at(-1) + decades * 0.07];
  return axis(title, { type: "log", tickvals, ticktext: tickvals.map((value) => `${value}×`), range });
}

/** Logarithmic where one slow provider would flatten the others. */
function timeAxis(title, times) {
  const sorted = Float64Array.from(times.filter(Boolean)).sort();
  return sorted.at(-1) > 8 * sorted[0] ? logAxis(title, times) : axis(title);
}

const rule = (y) => ({
  type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, opacity: 1,
  line: { color: themed("muted"), width: 1.25, dash: "dash" },
});

const undrawn = [];

/** Plotly needs an element's size, so the drawing waits for `drawFigures`. */
function figure(title, caption, traces, layout) {
  const plot = h("div.plot", { role: "img", "aria-label": title });
  const hasValues = traces.some((trace) => trace.customdata && !trace.yaxis && trace.y.some((y) => y != null));
  if (hasValues) undrawn.push([plot, traces, layout]);
  return h("figure", null,
    h("figcaption", null, h("h3", null, title), caption && note(caption)),
    hasValues ? plot : empty("No row here has this figure."));
}

let plotlyLoaded = null;

/** Plotly is slow to load. It waits until a figure needs it, and as a blob it is parsed off the main thread. */
function loadPlotly() {
  plotlyLoaded ??= unpack("plotly").arrayBuffer().then((bytes) => new Promise((onload) => {
    const src = URL.createObjectURL(new Blob([bytes], { type: "text/javascript" }));
    document.head.append(Object.assign(h("script"), { src, onload }));
  }));
  return plotlyLoaded;
}

function drawFigure(plot, traces, layout) {
  const hasStrip = traces.some((trace) => trace.yaxis);
  Plotly.newPlot(plot, traces, {
    font: { family: getComputedStyle(plot).fontFamily, size: 12, color: themed("muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 64, r: 12, t: 8, b: 52 },
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: themed("surface"), font: { color: themed("text") }, align: "left" },
    // On a touch screen a drag has to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    ...layout,
    ...(hasStrip && {
      yaxis: { ...layout.yaxis, domain: [0, 0.88] },
      yaxis2: { domain: [0.91, 1], range: [0, 1], fixedrange: true, showgrid: false, zeroline: false, tickvals: [0.5], ticktext: ["no value"] },
    }),
  }, { displayModeBar: false, responsive: true, showTips: false });
  plot.on("plotly_click", ({ points }) => points[0].customdata && openEvidence(points[0].customdata));
}

/** One at a time, so that the page answers between them. */
async function drawFigures() {
  for (const [plot, traces, layout] of undrawn.splice(0)) {
    await loadPlotly();
    await new Promise((resolve) => setTimeout(resolve));
    if (plot.isConnected) drawFigure(plot, traces, layout);
  }
}

function eraseFigures(holder) {
  for (const plot of holder.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
}
