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

function speedupFigure(rows, baseline, geomeans) {
  const own = rows.filter((row) => geomeans.some((geomean) => geomean.provider === row.provider));
  const [y, low, high] = [0, 1, 2].map((index) => (row) => speedupOf(row, baseline)[index]);
  const hover = (row) => [speedupText(row, baseline), baseline === BEST && `over ${row.best}`];
  const traces = tracesOf(own, (provider, group) => longSeries(provider, inRunsOfM(group), { x: (row) => row.m, y, low, high, hover }));
  const involved = [...own, ...rows.filter((row) => row.provider === baseline)];
  const libraries = librariesOf(geomeans);
  const title = `Speed-up over ${baselineName(baseline)}${geomeans.some((geomean) => geomean.caveat) ? ", a weak baseline" : ""}`;
  return figure(title, `Higher is faster; bars are 95% intervals.${libraries && ` Here ${baseline} is ${libraries}.`}`,
    [...traces, ...statusStrip(involved, (row) => row.m)],
    { xaxis: mAxis(rows), yaxis: speedupAxis("speed-up", own.flatMap((row) => speedupOf(row, baseline))), shapes: [rule(1)] });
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

function geomeanTable(geomeans) {
  const figureOf = (title, value) => ({ title, numeric: true, cell: (geomean) => ratio(value(geomean)) });
  const who = ({ rival, rivals }) => (rival === BEST ? [" ", muted(Object.keys(rivals).join(", "))] : null);
  return h("div.geomeans", null, table([
    { title: "Provider", cell: (geomean) => providerLabel(geomean.provider) },
    { title: "Geomean over", cell: (geomean) => [geomean.rival === BEST ? "best rival" : geomean.rival, who(geomean), " ", weakBadge(geomean)] },
    figureOf("All", (geomean) => geomean.overall),
    ...data.bands.map((band) => figureOf(bandName(band), (geomean) => geomean.by_band[band])),
    figureOf("Worst", (geomean) => geomean.worst?.speedup),
    { title: "Cases", cell: (geomean) => causes(String(geomean.cases), tally(geomean.left_out)) },
  ], geomeans));
}

const weakBadge = (geomean) => geomean.caveat && h("span", { title: geomean.caveat }, badge("weak baseline"));
const librariesOf = (geomeans) => unique(geomeans.flatMap((geomean) => geomean.rival_ran)).sort().join(" or ");

/** Why a baseline ran no case of a workload. */
function noBaseline(rows, rival) {
  const reasons = unique(rows.filter((row) => row.provider === rival).map((row) => row.reason));
  return h("p.causes", null, badge("unsupported", `no ${rival} call`), reasons.length === 1 && muted(reasons[0]));
}

const HOW_TO_READ = "Select a point, or a shape below, for its evidence. Lines join a sweep of M. "
  + "Marks above a plot have no value: a ring is unsupported, × incorrect, + failed, and an hourglass a timeout.";

/** The chosen baseline for everyone on trial, and then the others for the headline's, the strongest first. */
function listedGeomeans(rows, leads, baseline) {
  const names = providersOf(rows).filter((name) => name !== baseline && isShown(name));
  const onTrial = isOnTrial(baseline) && baseline !== BEST ? names : names.filter((name) => isOnTrial(name) || leads.includes(name));
  const over = (provider, rival) => geomeanOf(rows[0], provider, rival);
  const others = leads.filter(isShown).flatMap((provider) => {
    const met = Object.keys(over(provider, baseline)?.rivals ?? {});
    const isRepeat = (name) => name === baseline || (met.length === 1 && met[0] === name);
    const rivals = [BEST, ...providersOf(rows).filter((name) => !isOnTrial(name))].filter((name) => !isRepeat(name) && name !== provider);
    return sortedRows(rivals.map((rival) => over(provider, rival)).filter((geomean) => geomean?.cases), (geomean) => geomean.overall, 1);
  });
  return [...onTrial.map((provider) => over(provider, baseline)), ...others].filter((geomean) => geomean && !geomean.rival_runs_nothing);
}

function workloadFigures(rows, geomeans, ceilings) {
  const hasProduct = rows.some((row) => row.k > 0);
  const byRival = groupBy(geomeans.filter((geomean) => geomean.cases), (geomean) => geomean.rival);
  const [first, ...others] = byRival.keys();
  const second = ["vendor", "torch"].find((rival) => others.includes(rival) && !byRival.get(rival)[0].caveat);
  return h("div.grid", null,
    [first, second].filter(Boolean).map((rival) => speedupFigure(rows, rival, byRival.get(rival))),
    hasProduct && rateFigure(rows, "Arithmetic rate", "tflops", "TFLOP/s"),
    rateFigure(rows, "Memory rate", "gbps", "GB/s"),
    (hasProduct ? rooflineFigure : copyFigure)(rows, ceilings));
}

async function workloadView() {
  const scope = await chosenScope();
  if (!scope.rows.length) return [filterBar(runFilter()), empty("This run holds no results.")];
  const filters = [runFilter(), methodFilter(chosenMethod())];
  const deviceRows = narrowToDevice(filters, scope.rows);
  const ofWorkload = narrow(filters, deviceRows, "workload", "Workload", "format");
  const baseline = chooseBaseline(filters, ofWorkload);
  const rows = ofWorkload.filter((row) => isShown(row.provider));
  const { format, options } = ofWorkload[0];
  const run = runs.get(ofWorkload[0].run);
  const leads = run.scores.filter((score) => score.label === format).map((score) => score.provider);
  const geomeans = listedGeomeans(ofWorkload, leads, baseline);
  const absent = providersOf(ofWorkload).filter((name) => ofWorkload.every((row) => row.provider !== name || row.status === "unsupported"));
  const measured = () => [
    doubts(rows),
    geomeans.length > 0 && geomeanTable(geomeans),
    unique(geomeans.map((geomean) => geomean.caveat)).filter(Boolean).map((caveat) => h("p.caveat", null, `† Weak baseline: ${caveat}.`)),
    absent.filter((name) => !isOnTrial(name)).map((rival) => noBaseline(ofWorkload, rival)),
    workloadFigures(rows.filter((row) => !absent.includes(row.provider)), geomeans, run.ceilings),
    note(HOW_TO_READ, rows.length > CROWD && " Where marks would cover each other one stands for all; the table has every row."),
  ];
  return [
    filterBar(filters, providerFilter(ofWorkload)),
    section(format, !format.endsWith(options) && note(options), aboutRun(run), rows.some((row) => row.median_us != null)
      ? measured()
      : notice(run.method ? "No row shown here passed, so there is nothing to plot." : data.not_performance)),
    formatsSection(deviceRows, format),
    rowsSection("Cases", rows, baseline),
  ];
}
