// What the figures share: colours, axes, hover labels, and opening a point's evidence.

const SYMBOLS = ["circle", "diamond", "square", "triangle-up", "triangle-down", "star", "pentagon", "hexagram"];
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

/** One provider's marks. A null among the rows breaks the line there. */
function series(provider, rows, { x, y, hover, low, high }, extra = {}) {
  const each = (value) => rows.map((row) => (row ? value(row) : null));
  const color = providerColour(provider);
  const isCrowded = rows.filter(Boolean).length > 150;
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
    marker: { color, size: isCrowded ? 4 : 9, opacity: 0.9, symbol: SYMBOLS[providerSlot(provider)] },
    ...(low && { error_y: { array: reach(high), arrayminus: reach(low), color, thickness: 1, width: isCrowded ? 0 : 3 } }),
    ...extra,
  };
}

/** Reversed, so that the baselines' marks do not cover those on trial. */
const tracesOf = (rows, make) => [...groupBy(rows, (row) => row.provider)]
  .sort(([a], [b]) => providers.indexOf(b) - providers.indexOf(a))
  .map(([provider, group]) => make(provider, group));

/** Rows that are not ok go in a strip above the plot, where they cannot be read as a value. */
function statusStrip(rows, x) {
  const groups = [...groupBy(rows.filter((row) => row.status !== "ok"), (row) => row.provider)];
  return groups.map(([provider, group], lane) => {
    const hover = (row) => [row.status, row.reason];
    const trace = series(provider, group, { x, y: () => (lane + 0.5) / groups.length, hover }, { mode: "markers", yaxis: "y2", cliponaxis: false });
    Object.assign(trace.marker, { size: 9, symbol: group.map((row) => STATUS_SYMBOLS[row.status]) });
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
    hasValues ? plot : h("p.empty", null, "No row here has this figure."));
}

/** Plotly is most of the page's weight, so it is run only once a figure needs it. */
function loadPlotly() {
  if (!window.Plotly) document.head.append(h("script", null, document.getElementById("plotly").textContent));
}

/** One at a time, so that the page answers between them. */
async function drawFigures() {
  for (const [plot, traces, layout] of undrawn.splice(0)) {
    await new Promise((resolve) => setTimeout(resolve));
    if (!plot.isConnected) continue;
    loadPlotly();
    const hasStrip = traces.some((trace) => trace.yaxis);
    Plotly.newPlot(plot, traces, {
      font: { family: getComputedStyle(plot).fontFamily, size: 12, color: themed("muted") },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 52, r: 12, t: 8, b: 42 },
      showlegend: false,
      hovermode: "closest",
      hoverlabel: { bgcolor: themed("surface"), font: { color: themed("text") }, align: "left" },
      // On a touch screen a drag has to scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      ...layout,
      ...(hasStrip && {
        yaxis: { ...layout.yaxis, domain: [0, 0.88] },
        yaxis2: { domain: [0.91, 1], range: [0, 1], fixedrange: true, showgrid: false, zeroline: false, tickvals: [0.5], ticktext: ["not ok"] },
      }),
    }, { displayModeBar: false, responsive: true, showTips: false });
    plot.on("plotly_click", ({ points }) => points[0].customdata && go({ row: points[0].customdata }));
  }
}

function eraseFigures(holder) {
  for (const plot of holder.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
}
