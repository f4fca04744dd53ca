// One workload on one device.

const SHORTEST_SWEEP = 5;

/** Lines join only a sweep of M. Between a few far-apart cases they would invent a trend. */
function inRunsOfM(rows) {
  const families = groupBy(rows, (row) => keyOf(row.n, row.k, row.batch, row.layout, row.experts));
  return [...families.values()].flatMap((family) => (family.length < SHORTEST_SWEEP
    ? family.flatMap((row) => [row, null])
    : [...family.sort((a, b) => a.m - b.m), null]));
}

function mAxis(rows) {
  const sizes = rows.map((row) => Math.log2(Math.max(row.m, 1))).sort((a, b) => a - b);
  const [low, high] = [Math.floor(sizes[0]), Math.ceil(sizes.at(-1))];
  const step = Math.ceil((high - low + 1) / 7);
  const tickvals = [];
  for (let power = low; power <= high; power += step) tickvals.push(2 ** power);
  const range = [low - 0.5, high + 0.5].map((power) => power * Math.log10(2));
  return axis("M", { type: "log", tickvals, ticktext: tickvals.map(String), range });
}

function speedupFigure(rows, rival, baselines, libraries) {
  const column = `speedup_vs_${rival}`;
  const onTrial = rows.filter((row) => !baselines.includes(row.provider));
  const own = onTrial.length ? onTrial : rows.filter((row) => row.provider !== rival);
  const traces = tracesOf(own, (provider, group) => longSeries(provider, inRunsOfM(group), {
    x: (row) => row.m,
    y: (row) => row[column],
    low: (row) => row[`${column}_low`],
    high: (row) => row[`${column}_high`],
    hover: (row) => [speedupText(row, rival)],
  }));
  const involved = [...own, ...rows.filter((row) => row.provider === rival)];
  const values = own.flatMap((row) => [row[column], row[`${column}_low`], row[`${column}_high`]]);
  return figure(`Speed-up over ${rival}`, `Higher is faster; bars are 95% intervals.${libraries && ` Here ${rival} is ${libraries}.`}`,
    [...traces, ...statusStrip(involved, (row) => row.m)],
    { xaxis: mAxis(rows), yaxis: speedupAxis("speed-up", values), shapes: [rule(1)] });
}

function rateFigure(rows, title, column, unit) {
  const mapping = { x: (row) => row.m, y: (row) => row[column], hover: (row) => [`${amount(row[column])} ${unit}`] };
  const traces = tracesOf(rows, (provider, group) => longSeries(provider, inRunsOfM(group), mapping, { cliponaxis: false }));
  return figure(title, "", [...traces, ...statusStrip(rows, mapping.x)], { xaxis: mAxis(rows), yaxis: axis(unit, { rangemode: "tozero" }) });
}

function rooflineFigure(allOfWorkload, ceilings) {
  const rows = allOfWorkload.filter((row) => row.tflops && row.gbps);
  const intensity = (row) => (1000 * row.tflops) / row.gbps;
  const hover = (row) => [`${amount(row.tflops)} TFLOP/s`, row.roofline_share && `${share(row.roofline_share)} of its roofline`];
  const points = tracesOf(rows, (provider, group) => longSeries(provider, group, { x: intensity, y: (row) => row.tflops, hover }, { mode: "markers" }));
  const xs = rows.map(intensity).sort((a, b) => a - b);
  const gbps = Math.max(0, ...(ceilings?.read_gbps ?? []).map(([, rate]) => rate));
  const dtypes = unique(rows.map((row) => row.operand_dtype)).filter((dtype) => gbps && ceilings.matrix_tflops[dtype] > 0);
  const roofs = dtypes.map((dtype) => {
    const tflops = ceilings.matrix_tflops[dtype];
    const ridge = (1000 * tflops) / gbps;
    const x = [Math.min(xs[0], ridge) / 1.5, ridge, Math.max(xs.at(-1), ridge) * 1.5];
    return {
      x, y: [(x[0] * gbps) / 1000, tflops, tflops], line: { color: themed("muted"), width: 1.25 }, hoverinfo: "skip",
      mode: "lines+text", text: ["", asText(`${dtype} `), ""], textposition: "top left", cliponaxis: false,
    };
  });
  const limits = dtypes.map((dtype) => `${amount(ceilings.matrix_tflops[dtype])} TFLOP/s in ${dtype}`);
  const caption = dtypes.length
    ? `Measured ceilings: ${[`${amount(gbps)} GB/s for large reads`, ...limits].join(", ")}.`
    : "This run measured no ceilings for these operands.";
  const traces = [...roofs, ...points];
  return figure("Roofline", caption, traces, {
    xaxis: logAxis("FLOP per byte", traces.flatMap((trace) => trace.x)),
    yaxis: logAxis("TFLOP/s", traces.flatMap((trace) => trace.y)),
  });
}

/** The roofline of a workload without arithmetic. */
function copyFigure(allOfWorkload, ceilings) {
  const megabytes = (row) => (row.gbps * row.median_us) / 1000;
  const hover = (row) => [`${amount(row.gbps)} GB/s`, row.roofline_share && `${share(row.roofline_share)} of a copy`];
  const points = tracesOf(allOfWorkload.filter((row) => row.gbps),
    (provider, group) => longSeries(provider, group, { x: megabytes, y: (row) => row.gbps, hover }, { mode: "markers" }));
  const probes = ceilings?.copy_gbps ?? [];
  const roof = {
    x: probes.map(([bytes]) => bytes / 1e6), y: probes.map(([, rate]) => rate),
    mode: "lines", line: { color: themed("muted"), width: 1.25 }, hoverinfo: "skip",
  };
  const traces = [roof, ...points];
  return figure("Roofline", probes.length ? "The line is a measured copy of as many bytes." : "This run measured no copy bandwidth.", traces, {
    xaxis: logAxis("MB read and written", traces.flatMap((trace) => trace.x)),
    yaxis: axis("GB/s", { rangemode: "tozero" }),
  });
}

/** Points too close to label apart share the label of the fastest among them. */
function rankLabels(ranking, loss) {
  const isNear = (a, b) => Math.abs(Math.log(loss(a) / loss(b))) < 0.15 && a.speedup_vs_torch / b.speedup_vs_torch < 1.04;
  const ranks = new Map();
  ranking.forEach((row, index) => {
    const leader = [...ranks.keys()].find((other) => isNear(other, row)) ?? row;
    ranks.set(leader, [...(ranks.get(leader) ?? []), index + 1]);
  });
  return (row) => ranks.get(row)?.join(", ") ?? "";
}

/** Speed-ups over torch compare only where torch did the same work. */
const taskOf = (row) => keyOf(row.workload.startsWith("swiglu"), row.variant.match(/\b(act|routing|rows)=\S+/g));

/** Each workload's fastest provider on one shape. A format with nothing quantized stands at its kernel's error. */
function tradeOffSection(deviceRows, format) {
  const loss = (row) => row.quantization_loss || row.error;
  const task = taskOf(deviceRows.find((row) => row.format === format));
  const rows = deviceRows.filter((row) => row.k > 0 && taskOf(row) === task && row.speedup_vs_torch && loss(row) && isShown(row.provider));
  const labels = new Map(rows.filter((row) => row.format === format).map((row) => [row.shape, row.brief_shape]));
  const shapes = [...labels.keys()];
  if (!shapes.length) return null;
  const shape = chosen("shape", shapes, shapes[0]);
  const onShape = rows.filter((row) => row.shape === shape);
  const fastest = [...groupBy(onShape, (row) => row.format).values()].map((group) => sortedRows(group, "speedup_vs_torch", -1)[0]);
  const ranking = sortedRows(fastest, "speedup_vs_torch", -1);
  const label = rankLabels(ranking, loss);
  const isHemmedIn = (row) => ranking.some((other) =>
    loss(other) > loss(row) * 1.1 && loss(other) < loss(row) * 2 && Math.abs(Math.log(other.speedup_vs_torch / row.speedup_vs_torch)) < 0.04);
  const traces = tracesOf(ranking, (provider, group) => series(provider, group, {
    x: loss,
    y: (row) => row.speedup_vs_torch,
    hover: (row) => [row.format, `${ratio(row.speedup_vs_torch)} at ${scientific(loss(row))}`],
  }, { mode: "markers+text", text: group.map(label), textposition: group.map((row) => (isHemmedIn(row) ? "middle left" : "middle right")), cliponaxis: false }));
  return h("section", null,
    h("div.masthead", null, h("h2", null, "Across formats"), selector("shape", "Shape", [...labels], shape)),
    h("div.grid.beside-table", null,
      figure("Speed against quantization error", "Up and left is better. Unquantized formats stand at their kernel’s error, and exact ones are left out.", traces, {
        xaxis: logAxis("relative error", ranking.map(loss)),
        yaxis: speedupAxis("speed-up over torch", ranking.map((row) => row.speedup_vs_torch)),
        margin: { l: 64, r: 32, t: 8, b: 52 },
        shapes: [rule(1)],
      }),
      table([
        { title: "#", numeric: true, cell: (row) => String(ranking.indexOf(row) + 1) },
        { title: "Workload", cell: (row) => evidenceLink(row, row.format) },
        { title: "Fastest", cell: (row) => providerLabel(row.provider) },
        { title: "vs torch", numeric: true, cell: (row) => ratio(row.speedup_vs_torch) },
        { title: "Error", numeric: true, cell: (row) => scientific(loss(row)) },
      ], ranking)));
}

function regimeTable(geomeans) {
  const figureOf = (title, value) => ({ title, numeric: true, cell: (geomean) => ratio(value(geomean)) });
  const byRival = [...groupBy(geomeans, (geomean) => geomean.rival).values()].flat();
  return table([
    { title: "Geomean over", cell: (geomean) => geomean.rival },
    { title: "Provider", cell: (geomean) => providerLabel(geomean.provider) },
    figureOf("All", (geomean) => geomean.overall),
    figureOf("Decode", (geomean) => geomean.by_regime.decode),
    figureOf("Middle", (geomean) => geomean.by_regime.middle),
    figureOf("Prefill", (geomean) => geomean.by_regime.prefill),
    figureOf("Worst", (geomean) => geomean.worst?.speedup),
    { title: "Cases", cell: (geomean) => h("div.causes", null, String(geomean.cases), leftOut(geomean)) },
  ], byRival);
}

const HOW_TO_READ = "Select a point, or a shape below, for its evidence. Lines join a sweep of M. "
  + "Decode is M ≤ 16 (for each expert, if there are any) and middle M ≤ 1024. "
  + "Marks above a plot have no value: a ring is unsupported, × incorrect, + failed, and an hourglass a timeout.";

function workloadView(filters) {
  filters.push(runFilter());
  const measuredFirst = sortedRows(rowsInScope(), "evidence", -1);
  const deviceRows = narrow(filters, measuredFirst, "device", "Device", "device");
  const ofWorkload = narrow(filters, deviceRows, "workload", "Workload", "format");
  filters.push(providerFilter(ofWorkload));
  const rows = ofWorkload.filter((row) => isShown(row.provider));
  const { format, evidence, run } = ofWorkload[0];
  const geomeans = geomeansOf(ofWorkload).filter(isListed);
  const listed = geomeans.filter((geomean) => !geomean.rival_runs_nothing);
  const absent = BASELINES.filter((rival) => ofWorkload.some((row) => row.provider === rival)
    && ofWorkload.every((row) => row.provider !== rival || row.status === "unsupported"));
  const baselines = baselinesOf(ofWorkload);
  const hasProduct = ofWorkload.some((row) => row.k > 0);
  const plotted = rows.filter((row) => !absent.includes(row.provider));
  const noTimes = evidence === "measured" ? "No row shown here passed, so there is nothing to plot." : data.not_performance;
  const figures = () => h("div.grid", null,
    baselines.filter((rival) => !absent.includes(rival))
      .map((rival) => speedupFigure(plotted, rival, baselines, librariesOf(geomeans.filter((geomean) => geomean.rival === rival)))),
    hasProduct && rateFigure(plotted, "Arithmetic rate", "tflops", "TFLOP/s"),
    rateFigure(plotted, "Memory rate", "gbps", "GB/s"),
    (hasProduct ? rooflineFigure : copyFigure)(plotted, runs.get(run).ceilings));
  const remarks = [
    doubts(rows),
    caveatsOf(geomeans).map((caveat) => notice(caveat)),
    absent.map((rival) => h("p.causes", null, noBaseline(ofWorkload, rival))),
  ];
  return [
    section(format, optionsOf(ofWorkload[0]) && note(optionsOf(ofWorkload[0])), rows.some((row) => row.median_us != null)
      ? [remarks, listed.length > 0 && regimeTable(listed), figures(), note(HOW_TO_READ, rows.length > CROWD && " Where marks would cover each other one stands for all; the table has every row.")]
      : notice(noTimes)),
    tradeOffSection(deviceRows, format),
    rowsSection("Cases", rows),
  ];
}
