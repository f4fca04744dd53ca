// The answer first: every chip's verdict, and then each device's scoreboard.

// Every bar runs from 1/REACH to REACH, so that one outlier cannot flatten the rest.
const REACH = 2;
const MOST_OFFERS = 3;

const onScale = (value) => 50 + 50 * Math.max(-1, Math.min(1, Math.log(value) / Math.log(REACH)));
const bandName = (band) => band.replace("-", "–");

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

/** Where no rival has the same operands, 16-bit torch is what is left to a user. */
function shownGeomean(score, baseline) {
  const [over, torch] = [baseline, "torch"].map((name) => geomeanOf(score, score.provider, name));
  return baseline === BEST && !over.cases && torch.cases ? torch : over;
}

function bandCell(geomean, band, isFair) {
  const speedup = geomean?.by_band[band];
  const depth = speedup && Math.min(1, Math.abs(Math.log(speedup)) / Math.log(1.5));
  const tint = speedup && (isFair || speedup < 1) && { "data-standing": standingOf(speedup), style: `--depth:${depth}` };
  return h("div.band", { role: "cell", "data-band": bandName(band), ...tint },
    speedup ? [h("b", null, briefRatio(speedup)), h("span", null, geomean.rival_by_band[band])] : muted("–"));
}

function scoreLine(score, baseline, namesProvider) {
  const geomean = shownGeomean(score, baseline);
  const isStandIn = geomean && geomean.rival !== baseline;
  const isFair = !isStandIn && !geomean?.caveat;
  const vendor = geomeanOf(score, score.provider, "vendor");
  const worst = geomean?.worst && rowsById.get(rowId({ ...score, shape: geomean.worst.case }));
  const leftOut = Object.entries(geomean?.left_out ?? {}).filter(([cause]) => !(cause in score.not_passed));
  const remarks = [
    tally(score.not_passed),
    tally(Object.fromEntries(leftOut)),
    !geomean && badge("not measured", score.provider === baseline ? "the baseline itself" : `no ${baseline} row`),
    isStandIn && muted("Over 16-bit torch, as no rival has these operands."),
    geomean?.method && geomean.method !== runs.get(score.run).method && badge("flagged", geomean.method),
    geomean?.caveat && h("span.caveat", null, `† Weak baseline: ${geomean.caveat}.`),
  ];
  return h(isFair ? "div.score" : "div.score.weak", { role: "row" },
    h("div.name", { role: "rowheader" },
      link({ view: "workload", device: score.device, workload: score.format }, score.format), namesProvider && providerLabel(score.provider)),
    h("div.overall", { role: "cell" }, geomean?.overall ? [h("strong", null, `${briefRatio(geomean.overall)}×`), weakMark(geomean.caveat)] : muted("–")),
    h("div.bar", { role: "cell" }, geomean?.overall && rangeBar(geomean)),
    data.bands.map((band) => bandCell(geomean, band, isFair)),
    h("div.worst", { role: "cell" }, worst && [h("b", null, briefRatio(geomean.worst.speedup)), " ", evidenceLink(worst, `${worst.m}x${worst.n}x${worst.k}`)]),
    h("div.vendor", { role: "cell" }, vendor.overall && [h("b", null, briefRatio(vendor.overall)), weakMark(vendor.caveat)]),
    h("div.causes", { role: "cell" }, remarks));
}

function scoreboard(scores, baseline) {
  const namesProvider = providersOf(scores).length > 1;
  const heading = (kind, ...content) => h(`div.${kind}`, { role: "columnheader" }, content);
  const ticks = [1 / REACH, 1, REACH].map((value) => h("i", { style: `left:${onScale(value)}%` }, `${value}×`));
  return [
    h("h3", null, !namesProvider && [providerLabel(scores[0].provider), ": "], `geomean speed-up over ${baselineName(baseline)}, by tokens`),
    scores.some((score) => data.ours.indexOf(score.provider) > 0) && note("This run has no row for the public op, so one of its kernels stands for it."),
    h("div.scoreboard", { role: "table" },
      h("div.score.headings", { role: "row" },
        heading("name", "Workload"), heading("overall", "All"), heading("bar", h("div.ticks", { "aria-hidden": "true" }, ticks)),
        data.bands.map((band) => heading("band", bandName(band))), heading("worst", "Worst case"), heading("vendor", "Over vendor")),
      scores.map((score) => scoreLine(score, baseline, namesProvider))),
  ];
}

const statusTally = (rows) => (rows.length ? causes(tally(countBy(rows, (row) => row.outcome))) : notMeasured());

function statusBoard(device, rows) {
  return table([
    { title: "Workload", cell: ([format]) => link({ view: "workload", device, workload: format }, format) },
    ...providersOf(rows).filter(isShown).map((name) =>
      ({ title: providerLabel(name), cell: ([, own]) => statusTally(own.filter((row) => row.provider === name)) })),
  ], [...groupBy(rows, (row) => row.format)]);
}

function forwardPasses(totals) {
  const cell = (total) => {
    if (!total) return notMeasured();
    if (total.gap) return badge("not measured", total.gap);
    return [amount(total.total_us / 1000), total.stood_in && h("div.note", null, `with ${total.stood_in}`)];
  };
  return totals.length > 0 && h("div.passes", null, h("h3", null, "GEMM time per forward pass, ms"), pagedTable([
    { title: "Model", cell: ([first]) => `${first.model} ${first.settings}` },
    { title: "Workload", cell: ([first]) => [first.format, first.experts && h("div.note", null, first.experts)] },
    { title: "Run", cell: ([first]) => link({ run: first.run, device: "" }, runs.get(first.run).date) },
    ...providersOf(totals).map((name) =>
      ({ title: providerLabel(name), numeric: true, cell: (group) => cell(group.find((total) => total.provider === name)) })),
  ], [...groupBy(totals, (total) => keyOf(total.model, total.settings, total.format)).values()]));
}

/** The tables of crossgemm advise: the chosen run's, or else each model's newest on each device. */
function adviceSections() {
  const offered = data.advice.filter(({ run }) => (chosenRun() ? run === chosenRun().id : [runs.get(run).device, ""].includes(state.get("device") ?? "")));
  const newest = new Map(offered.map((advice) => [keyOf(runs.get(advice.run).device, advice.model), advice]));
  return [...newest.values()].map(({ run, title, columns, rows, remarks, limits }) => h("section.advice", null,
    h("h2", null, title), aboutRun(runs.get(run)),
    table(columns.map((name, index) => ({ title: name, numeric: rows.some((row) => /^\d/.test(row[index])), cell: (row) => row[index] })), rows),
    [...remarks, ...limits].map((text) => note(text))));
}

function aboutRun(run) {
  const versions = ["torch", "triton"].filter((name) => run.software[name]).map((name) => `${name} ${run.software[name]}`);
  return note([`${run.evidence} ${run.date} UTC`, run.suite, run.method, ...versions, run.shortfall].filter(Boolean).join(" · "));
}

function deviceSection(device, scope, method, baseline) {
  const [own, scores, rows] = [scope.runs, scope.scores, scope.rows].map((items) => items.filter((item) => item.device === device));
  const listed = scores.filter((score) => isShown(score.provider));
  const totals = (chosenRun() ?? method)?.forward_passes ?? [];
  return section(device,
    h("div.masthead.about", null, h("div", null, own.map(aboutRun)), statusTally(rows)),
    doubts(rows),
    own[0].method ? listed.length > 0 && scoreboard(listed, baseline) : [notice(data.not_performance), statusBoard(device, rows)],
    forwardPasses(totals.filter((total) => runs.get(total.run).device === device && isShown(total.provider))));
}

/** Runs that came after those shown for their device, and that do not stand for it. */
function newerRuns(scope) {
  const newest = new Map([...data.runs].filter((run) => scope.runs.includes(run)).map((run) => [run.device, run]));
  const newer = data.runs.filter((run) => run.number > (newest.get(run.device) ?? defaultRuns.get(run.device)).number).reverse();
  const offer = (run) => h("div", null, link({ run: run.id, device: "" }, runLabel(run)), " ", muted(run.shortfall || plural(run.cases, "case")));
  return !chosenRun() && newer.length > 0 && h("div.offer", null,
    h("b", null, `${plural(newer.length, "newer run")}, not in these figures`), newer.slice(0, MOST_OFFERS).map(offer));
}

async function overviewView() {
  const [method, scope] = [chosenMethod(), await chosenScope()];
  const filters = [runFilter(), methodFilter(method)];
  const shown = narrowToDevice(filters, scope.runs, "All devices");
  const baseline = chooseBaseline(filters, scope.rows);
  if (providersOf(scope.scores).length > 1 || scope.scores.some((score) => !isShown(score.provider))) filters.push(providerFilter(scope.scores));
  const isOneRun = runs.size === 1 || Boolean(chosenRun());
  const isTimed = scope.rows.some((row) => row.median_us != null);
  return [
    chipCards(scope, method, baseline),
    newerRuns(scope),
    isOneRun && adviceSections(),
    filterBar(filters, isTimed && note("Above 1× is faster. On each case the best rival is the fastest provider that passed, has the same operands and is not ours. ",
      `Within ${share(TIE)} is level. † is a weak baseline. A bar runs from the worst case to the best.`)),
    devicesOf(shown).map((device) => deviceSection(device, scope, method, baseline)),
    !isOneRun && adviceSections(),
    !runs.size && compiledSection(),
  ];
}
