// Each case from run to run on one device.

function verdictBadge(step) {
  const moved = step.verdict === "slower" || step.verdict === "faster";
  return badge(step.verdict, moved ? `${signedShare(step.change)} ${step.verdict}` : step.verdict);
}

/** `compare` pairs cases by their sizes, whatever layer each is named for. */
const sizesOf = (row) => row.shape.slice(row.name.length).trim();

/** The groups that span the most runs come first, since they have the most history to show. */
function longestFirst(rows, key) {
  const groups = [...groupBy(rows, key).values()].map((group) => [new Set(group.map((row) => row.run)).size, group]);
  return groups.sort(([a], [b]) => b - a).flatMap(([, group]) => group);
}

const changeText = ([name, before, after]) => `${name} ${before} → ${after}`;

function historyFigure(rows, ids) {
  const x = (row) => ids.indexOf(row.run);
  const timed = rows.filter((row) => isShown(row.provider));
  const traces = tracesOf(timed, (provider, group) => {
    // Times by different timers do not compare, so no line joins them.
    const broken = group.flatMap((row) => (row.step?.verdict === "not compared" ? [null, row] : [row]));
    const moved = (row) => ["slower", "faster"].includes(row?.step?.verdict);
    return series(provider, broken, {
      x,
      y: (row) => row.median_us,
      low: (row) => row.median_low_us,
      high: (row) => row.median_high_us,
      hover: (row) => [`${amount(row.median_us)} µs`, row.step && `${row.step.verdict} ${row.step.why}`],
    }, {
      mode: "lines+markers+text",
      text: broken.map((row) => (moved(row) ? `${SIGNS.get(row.step.verdict)} ${signedShare(row.step.change)}` : "")),
      textposition: "top left",
      textfont: { color: themed("text") },
      cliponaxis: false,
    });
  });
  const steps = unique(rows.map((row) => row.step?.of)).filter((step) => step?.environment.length);
  const between = (step) => ids.indexOf(step.new) - 0.5;
  const every = Math.ceil(ids.length / (innerWidth < 760 ? 3 : 8));
  const tickvals = ids.map((_, index) => index).filter((index) => index % every === 0);
  return figure(`Time on ${rows[0].sizes}`, "Lower is faster. A dotted line marks a change in the environment.", [...traces, ...statusStrip(timed, x)], {
    xaxis: axis("run, UTC", { tickvals, ticktext: tickvals.map((index) => asText(runs.get(ids[index]).date).replace(" ", "<br>")), range: [-0.5, ids.length - 0.5], showgrid: false, tickangle: 0 }),
    yaxis: timeAxis("µs", timed.map((row) => row.median_us)),
    margin: { l: 64, r: 12, t: 28, b: 64 },
    shapes: steps.map((step) => ({
      type: "line", yref: "paper", y0: 0, y1: 1, x0: between(step), x1: between(step),
      line: { color: themed("muted"), width: 1, dash: "dot" },
    })),
    annotations: steps.map((step) => ({
      x: between(step), yref: "paper", y: 1, yanchor: "bottom", showarrow: false,
      text: asText(step.environment.length > 1 ? plural(step.environment.length, "change") : `${step.environment[0][0]} ${step.environment[0][2]}`),
      hovertext: step.environment.map((change) => asText(changeText(change))).join("<br>"),
    })),
  });
}

function historyEntry(row) {
  const value = row.median_us == null ? badge(row.outcome) : amount(row.median_us);
  const verdict = row.step && row.status === "ok" && row.step.verdict !== "same" && verdictBadge(row.step);
  const flagged = GRAVE_FLAGS.filter((flag) => row.flags.includes(flag)).map((flag) => badge("flagged", flag));
  return h("div.causes", null, evidenceLink(row, value), verdict, flagged);
}

const historyCell = (rows) => (rows.length ? rows.map(historyEntry) : notMeasured());

function historyView(filters) {
  for (const row of allRows) row.sizes = sizesOf(row);
  const deviceRows = narrow(filters, longestFirst(allRows, (row) => row.device), "device", "Device", "device");
  const ofWorkload = narrow(filters, longestFirst(deviceRows, (row) => row.format), "workload", "Workload", "format");
  const rows = longestFirst(ofWorkload, (row) => row.sizes);
  const ids = unique(ofWorkload.map((row) => row.run));
  if (ids.length < 2) {
    return section("History", h("p.empty", null, "This workload has one run on this device. Pass later ones to crossgemm dashboard to see what changed."));
  }
  const isTimed = rows.some((row) => row.median_us != null);
  const ofShape = isTimed && narrow(filters, rows, "shape", "Shape", "sizes");
  filters.push(providerFilter(rows));
  const byRun = groupBy(rows, (row) => row.run);
  const tally = (id) => [...groupBy(byRun.get(id).filter((row) => row.step), (row) => row.step.verdict)]
    .map(([verdict, group]) => badge(verdict, `${group.length} ${verdict}`));
  const changes = (id) => unique(unique(byRun.get(id).map((row) => row.step?.of)).flatMap((step) => step?.environment.map(changeText) ?? []));
  const lines = [...groupBy(rows.filter((row) => isShown(row.provider)), (row) => keyOf(row.sizes, row.provider)).values()];
  const followed = lines.filter((line) => line.some((row) => row.step || row.run !== line[0].run));
  const once = followed.length < lines.length && note(`Left out: ${plural(lines.length - followed.length, "line")} with only one run to show.`);
  return [
    section(rows[0].format, isTimed && [doubts(ofShape), historyFigure(ofShape, ids)]),
    section("What changed", note("The verdicts of crossgemm compare, against the previous run of each case."), table([
      { title: "Run", cell: (id) => `${runs.get(id).date} UTC` },
      { title: "Verdicts", cell: (id) => h("div.causes", null, tally(id)) },
      { title: "Environment", cell: (id) => (changes(id).length ? changes(id).map((text) => h("div", null, text)) : muted("no change")) },
    ], ids.slice(1).reverse())),
    section(isTimed ? "Every case, in µs" : "Every case", once, pagedTable([
      { title: "M×N×K", cell: (line) => [line[0].sizes, " ", muted(unique(line.map((row) => row.name)).filter(Boolean).join(", "))] },
      { title: "Provider", cell: ([first]) => providerLabel(first.provider) },
      ...ids.map((id) => ({ title: runs.get(id).date, cell: (line) => historyCell(line.filter((row) => row.run === id)) })),
    ], followed)),
  ];
}
