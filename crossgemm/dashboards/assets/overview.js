// The answer first: each device's geomean speed-ups, workload by workload.

const GRAVE_FLAGS = ["above-peak", "shared-gpu", "throttled"];

const geomeansOf = (rows) => runs.get(rows[0].run).geomeans.filter((geomean) => formatOf(geomean) === rows[0].format);

/** Why a geomean lacks cases, one badge for each cause. */
function leftOut(geomean) {
  return Object.entries(geomean.left_out).map(([cause, count]) => {
    const status = cause.split(" ").at(-1);
    return badge(SIGNS.has(status) ? status : "not measured", `${count} ${cause}`);
  });
}

/** From the worst case to the best, on a logarithmic scale that a column shares. */
function rangeBar(geomean, [low, high]) {
  const at = (value) => (100 * Math.log(value / low)) / Math.log(high / low);
  const [worst, best] = [at(geomean.worst.speedup), at(geomean.best.speedup)];
  return h("div.range", { "aria-hidden": "true", "data-slot": providerSlot(geomean.provider) },
    h("i.parity", { style: `left:${at(1)}%` }),
    h("i.span", { style: `left:${worst}%;width:${best - worst}%` }),
    h("i.mean", { style: `left:${at(geomean.overall)}%` }));
}

function geomeanCell(geomean, rival, rows, scale) {
  const cell = (...content) => h("div.score", { role: "cell", "data-rival": rival }, ...content);
  if (!geomean) return cell(h("div.causes", null, notMeasured()));
  const causes = h("div.causes", null, leftOut(geomean));
  if (geomean.overall == null) return cell(causes);
  const extreme = (name) => {
    const { case: shape, speedup } = geomean[name];
    const candidates = rows.filter((row) => row.shape === shape && row[`speedup_vs_${rival}`] === speedup);
    const row = candidates.find((each) => each.provider === geomean.provider) ?? candidates[0];
    return h("span", null, `${name} `, h("b", null, ratio(speedup)), " ", evidenceLink(row, shape));
  };
  return cell(
    h("strong", null, ratio(geomean.overall)),
    rangeBar(geomean, scale),
    h("div.extremes", null, extreme("worst"), extreme("best")),
    causes);
}

function scoreboard(device, formats, byFormat) {
  const found = [...byFormat.values()].flatMap(geomeansOf).filter((geomean) => isShown(geomean.provider));
  const scales = BASELINES.map((rival) => {
    const scored = found.filter((geomean) => geomean.rival === rival && geomean.overall != null);
    return [Math.min(0.8, ...scored.map((g) => g.worst.speedup)), Math.max(1.25, ...scored.map((g) => g.best.speedup))];
  });
  const line = (format, provider, cells, isFurther) => {
    const link = h("a", { href: linkTo({ view: "workload", device, workload: format }) }, format);
    const name = h("div.name", { role: "rowheader" }, byFormat.has(format) ? link : h("span", null, format), provider && providerLabel(provider));
    return h(isFurther ? "div.line.further" : "div.line", { role: "row" }, name, cells);
  };
  const lines = formats.flatMap((format) => {
    const rows = byFormat.get(format);
    if (!rows) return line(format, null, BASELINES.map((rival) => geomeanCell(null, rival)));
    const own = found.filter((geomean) => formatOf(geomean) === format);
    const onTrial = rows.map((row) => row.provider).filter((name) => !BASELINES.includes(name) && isShown(name));
    return unique([...onTrial, ...own.map((geomean) => geomean.provider)]).map((provider, position) =>
      line(format, provider, BASELINES.map((rival, index) =>
        geomeanCell(own.find((g) => g.provider === provider && g.rival === rival), rival, rows, scales[index])), position > 0));
  });
  const headings = ["Workload", ...BASELINES.map((rival) => `Geomean speed-up over ${rival}`)];
  return h("div.scoreboard", { role: "table" },
    h("div.line.headings", { role: "row" }, headings.map((title) => h("div", { role: "columnheader" }, title))), lines);
}

function statusTally(rows) {
  if (!rows.length) return notMeasured();
  return h("div.causes", null, [...groupBy(rows, (row) => row.status)].map(([status, group]) => badge(status, `${group.length} ${status}`)));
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

function deviceSection(device, rows, formats) {
  const deviceRuns = unique(rows.map((row) => row.run)).map((id) => runs.get(id));
  const about = (run) => {
    const versions = ["torch", "triton"].filter((name) => run.software[name]).map((name) => `${name} ${run.software[name]}`);
    return note([`${run.evidence} ${run.date} UTC`, run.suite, run.device.arch, ...versions, run.shortfall].filter(Boolean).join(" · "));
  };
  const measured = rows.filter((row) => row.evidence === "measured");
  const interpreted = rows.filter((row) => row.evidence !== "measured");
  const doubts = GRAVE_FLAGS.map((flag) => [flag, rows.filter((row) => row.flags.includes(flag)).length])
    .filter(([, count]) => count).map(([flag, count]) => notice(`${plural(count, "row")} flagged ${flag}: ${data.flags[flag]}.`));
  return section(device,
    h("div.masthead.about", null, h("div", null, deviceRuns.map(about)), statusTally(rows)),
    doubts,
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
  return [
    devices.sort(measuredFirst).map(([device, group]) => deviceSection(device, group, formats)),
    rows.some((row) => row.median_us != null) &&
      note("Each bar runs from the worst case to the best. Its dot is the geomean, and the upright line is 1×, level with the baseline.",
        providers.includes("native") && " triton/native takes the faster of the two kernels on each case."),
  ];
}
