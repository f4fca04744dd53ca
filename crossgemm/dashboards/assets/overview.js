// The answer first: each device's geomean speed-ups, workload by workload.

const GRAVE_FLAGS = ["above-peak", "shared-gpu", "throttled"];
const REGIMES = ["decode", "middle", "prefill"];
// Every bar runs from 1/REACH to REACH, so that one outlier cannot flatten the rest.
const REACH = 4;

const geomeansOf = (rows) => runs.get(rows[0].run).geomeans.filter((geomean) => formatOf(geomean) === rows[0].format);
const isListed = (geomean) => isShown(geomean.provider) && !geomean.repeats_native;
const librariesOf = (geomeans) => unique(geomeans.flatMap((geomean) => geomean.rival_ran)).sort().join(" or ");
const caveatsOf = (geomeans) => unique(geomeans.map((geomean) => geomean.caveat)).filter(Boolean)
  .map((caveat) => `Weak baseline: ${caveat}.`);

/** Why a geomean lacks cases, one badge for each cause. */
function leftOut(geomean) {
  return Object.entries(geomean.left_out).map(([cause, count]) => {
    const status = SIGNS.has(cause) ? cause : cause.split(" ").at(-1);
    return badge(SIGNS.has(status) ? status : "not measured", `${count} ${cause}`);
  });
}

/** Why a baseline ran no case of a workload. */
function noBaseline(rows, rival) {
  const reasons = unique(rows.filter((row) => row.provider === rival).map((row) => row.reason));
  return [badge("unsupported", `no ${rival} call`), reasons.length === 1 && muted(reasons[0])];
}

const onScale = (value) => 50 + 50 * Math.max(-1, Math.min(1, Math.log(value) / Math.log(REACH)));

/** From the worst case to the best. An arrow stands for whatever lies off the scale. */
function rangeBar({ provider, overall, worst, best }) {
  const [from, to] = [onScale(worst.speedup), onScale(best.speedup)];
  return h("div.range", { "aria-hidden": "true", "data-slot": providerSlot(provider) },
    h("i.parity"),
    h("i.span", { style: `left:${from}%;width:${to - from}%` }),
    worst.speedup < 1 / REACH && h("i.beyond.below"),
    best.speedup > REACH && h("i.beyond"),
    overall >= 1 / REACH && overall <= REACH && h("i.mean", { style: `left:${onScale(overall)}%` }));
}

function geomeanCell(geomean, rival, rows) {
  const isWeak = geomean?.caveat || (rival === "torch" && baselinesOf(rows).includes("inductor"));
  const cell = (...content) => h(isWeak ? "div.score.weak" : "div.score", { role: "cell", "data-rival": rival }, ...content);
  if (!geomean) return cell(h("div.causes", null, notMeasured()));
  const causes = h("div.causes", null, leftOut(geomean));
  if (geomean.overall == null) return cell(causes);
  const extreme = (name) => {
    const { case: shape, speedup } = geomean[name];
    const candidates = rows.filter((row) => row.shape === shape && row[`speedup_vs_${rival}`] === speedup);
    const row = candidates.find((each) => each.provider === geomean.provider) ?? candidates[0];
    return h("span", null, `${name} `, h("b", null, ratio(speedup)), " ", shapeLink(row));
  };
  return cell(
    h("strong", null, ratio(geomean.overall)),
    rangeBar(geomean),
    h("div.regimes", null, REGIMES.map((name) => h("span", { "data-regime": name }, ratio(geomean.by_regime[name]) || muted("–")))),
    h("div.extremes", null, extreme("worst"), extreme("best")),
    causes);
}

/** A line for each provider. The name, and a baseline that ran nothing, span them all. */
function workloadLines(device, format, rows = []) {
  const all = rows.length ? geomeansOf(rows) : [];
  const own = all.filter(isListed);
  const baselines = baselinesOf(rows);
  const onTrial = rows.map((row) => row.provider).filter((name) => ![...BASELINES, ...baselines].includes(name) && isShown(name));
  const names = rows.length ? unique([...onTrial, ...own.map((geomean) => geomean.provider)]) : [null];
  const vendor = librariesOf(own.filter((geomean) => geomean.rival === "vendor"));
  const spanning = { "aria-rowspan": names.length, style: `--lines:${names.length}` };
  const title = h("div.name.spanning", { role: "rowheader", ...spanning },
    rows.length ? h("a", { href: linkTo({ view: "workload", device, workload: format }) }, format) : h("span", null, format),
    vendor && muted(`vendor: ${vendor}`),
    baselines.includes("inductor") && muted("over inductor, in place of vendor; torch is eager, and no rival"));
  const cell = (provider, rival, isFirst) => {
    const against = own.filter((geomean) => geomean.rival === rival);
    if (!against.length || !against.every((geomean) => geomean.rival_runs_nothing)) {
      return geomeanCell(against.find((geomean) => geomean.provider === provider), rival, rows);
    }
    return isFirst && h("div.causes.spanning", { role: "cell", "data-rival": rival, ...spanning }, noBaseline(rows, rival));
  };
  return names.length > 0 && h("div.lines", { role: "rowgroup" },
    names.map((provider, index) => h("div", { role: "row" },
      index === 0 && title,
      h("div.entrant", { role: "rowheader" }, provider && providerLabel(provider)),
      baselines.map((rival) => cell(provider, rival, index === 0)))),
    caveatsOf(own).map((caveat) => h("div", { role: "row" }, h("p.notice", { role: "cell" }, caveat))));
}

function scoreboard(device, formats, byFormat) {
  const ticks = [0.25, 0.5, 1, 2, 4].map((value) => h("i", { style: `left:${onScale(value)}%` }, `${value}×`));
  const heading = (rival) => h("div.score", { role: "columnheader", "data-rival": rival },
    h("b", null, `Geomean speed-up over ${rival === "torch" ? "torch, in 16 bits" : "vendor, on the same operands"}`),
    h("span", null, "all"),
    h("div.ticks", { "aria-hidden": "true" }, ticks.map((tick) => tick.cloneNode(true))),
    h("div.regimes", null, REGIMES.map((name) => h("span", null, name))));
  return h("div.scoreboard", { role: "table" },
    h("div.lines.headings", { role: "row" },
      ["Workload", "Provider"].map((title) => h("b", { role: "columnheader" }, title)), BASELINES.map(heading)),
    formats.map((format) => workloadLines(device, format, byFormat.get(format))));
}

function statusTally(rows) {
  if (!rows.length) return notMeasured();
  return h("div.causes", null, [...groupBy(rows, (row) => row.outcome)].map(([status, group]) => badge(status, `${group.length} ${status}`)));
}

function statusBoard(device, byFormat) {
  const names = unique([...byFormat.values()].flat().map((row) => row.provider)).filter(isShown);
  return table([
    { title: "Workload", cell: ([format]) => h("a", { href: linkTo({ view: "workload", device, workload: format }) }, format) },
    ...names.map((name) => ({ title: providerLabel(name), cell: ([, rows]) => statusTally(rows.filter((row) => row.provider === name)) })),
  ], [...byFormat]);
}

function forwardPasses(deviceRuns, formats) {
  const totals = deviceRuns.flatMap((run) => run.forward_passes.map((total) => ({ ...total, run: run.id })))
    .filter((total) => formats.includes(formatOf(total)) && isShown(total.provider));
  if (!totals.length) return null;
  const cell = (total) => {
    if (!total) return notMeasured();
    return total.gap ? badge("not measured", total.gap) : amount(total.total_us / 1000);
  };
  return [h("h3", null, "GEMM time per forward pass, ms"), pagedTable([
    { title: "Model", cell: ([first]) => `${first.model} ${first.settings}` },
    { title: "Workload", cell: ([first]) => formatOf(first) },
    ...unique(totals.map((total) => total.provider)).map((name) =>
      ({ title: providerLabel(name), numeric: true, cell: (group) => cell(group.find((total) => total.provider === name)) })),
  ], [...groupBy(totals, (total) => keyOf(total.run, total.model, total.settings, formatOf(total))).values()])];
}

const doubts = (rows) => GRAVE_FLAGS.map((flag) => [flag, rows.filter((row) => row.flags.includes(flag)).length])
  .filter(([, count]) => count).map(([flag, count]) => notice(`${plural(count, "row")} flagged ${flag}: ${data.flags[flag]}.`));

function deviceSection(device, rows, formats) {
  const deviceRuns = unique(rows.map((row) => row.run)).map((id) => runs.get(id));
  const about = (run) => {
    const versions = ["torch", "triton"].filter((name) => run.software[name]).map((name) => `${name} ${run.software[name]}`);
    return note([`${run.evidence} ${run.date} UTC`, run.suite, run.device.arch, ...versions, run.shortfall].filter(Boolean).join(" · "));
  };
  const measured = rows.filter((row) => row.evidence === "measured");
  const interpreted = rows.filter((row) => row.evidence !== "measured");
  return section(device,
    h("div.masthead.about", null, h("div", null, deviceRuns.map(about)), statusTally(rows)),
    doubts(rows),
    measured.length > 0 && scoreboard(device, formats, groupBy(measured, (row) => row.format)),
    interpreted.length > 0 && [notice(data.not_performance), statusBoard(device, groupBy(interpreted, (row) => row.format))],
    forwardPasses(deviceRuns, formats));
}

function overviewView(filters) {
  filters.push(runFilter());
  const rows = narrow(filters, rowsInScope(), "device", "Device", "device", "All devices");
  const formats = unique(rowsInScope().filter((row) => row.evidence === "measured").map((row) => row.format));
  const onTrial = rows.filter((row) => !BASELINES.includes(row.provider));
  if (unique(onTrial.map((row) => row.provider)).length > 1) filters.push(providerFilter(onTrial));
  const devices = [...groupBy(rows, (row) => row.device)];
  const measuredFirst = ([, a], [, b]) => (b[0].evidence === "measured") - (a[0].evidence === "measured");
  if (rows.some((row) => row.median_us != null)) {
    filters.push(note("Above 1× is faster than the baseline. A bar runs from the worst case to the best, with a mark at the geomean and an arrow if it leaves the scale. ",
      "Decode is M ≤ 16 (for each expert, if there are any), middle M ≤ 1024, and prefill the rest.",
      providers.includes("native") && " triton is the portable kernel, native is for one architecture, and triton/native takes the faster on each case."));
  }
  return devices.sort(measuredFirst).map(([device, group]) => deviceSection(device, group, formats));
}
