// The same kernels from device to device.

const weakBaseline = (geomean) => geomean.caveat && h("span", { title: geomean.caveat }, badge("weak baseline"));

function geomeanSummary(geomean) {
  if (!geomean) return notMeasured();
  if (geomean.rival_runs_nothing) return badge("unsupported", `no ${geomean.rival} call`);
  const regimes = Object.entries(geomean.by_regime).map(([name, value]) => `${name} ${ratio(value)}`);
  return h("div.summary", null,
    h("div.causes.wrapping", null, geomean.overall != null && h("b", null, ratio(geomean.overall)), weakBaseline(geomean), leftOut(geomean)),
    muted([...regimes, librariesOf([geomean])].filter(Boolean).join(" · ")));
}

/** A column for each device, and a line for each workload and provider with a geomean over `rival`. */
function sideBySide(rows, rival) {
  const groups = groupBy(rows, (row) => keyOf(row.device, row.format));
  const geomeans = [...groups.values()].flatMap((group) => geomeansOf(group).map((g) => ({ ...g, device: group[0].device })))
    .filter((geomean) => geomean.rival === rival && isShown(geomean.provider));
  const lines = [...groupBy(geomeans, (geomean) => keyOf(formatOf(geomean), geomean.provider)).values()]
    .filter((line) => !line.every((geomean) => geomean.repeats_native || geomean.rival_runs_nothing));
  return lines.length > 0 && table([
    { title: "Workload", cell: ([first]) => formatOf(first) },
    { title: "Provider", cell: ([first]) => providerLabel(first.provider) },
    ...unique(rows.map((row) => row.device)).map((device) =>
      ({ title: device, cell: (line) => geomeanSummary(line.find((geomean) => geomean.device === device)) })),
  ], lines);
}

function meter(value) {
  if (value == null) return notMeasured();
  return h("div.meter", null, h("b", null, share(value)), h("span", null, h("i", { style: `width:${Math.min(value, 1) * 100}%` })));
}

function scoreTables() {
  const scores = data.portability.filter((score) => isShown(score.provider));
  return [...groupBy(scores, (score) => score.devices.join(", "))].map(([devices, group]) => [
    h("h3", null, `Over ${devices}`),
    table([
      { title: "Workload", cell: formatOf },
      { title: "Provider", cell: (score) => providerLabel(score.provider) },
      { title: "By roofline", cell: (score) => meter(score.by_roofline) },
      { title: "By best known provider", cell: (score) => meter(score.by_best_provider) },
      { title: "Cases", cell: (score) => h("div.causes", null, String(score.cases),
        score.zero_cases > 0 && badge("unsupported", `${score.zero_cases} scored zero`)) },
    ], group),
  ]);
}

function portabilityView(filters) {
  const rows = allRows.filter((row) => row.evidence === "measured" && runs.get(row.run).current.has(row.format));
  const rival = chosen("rival", rivalsIn(rows), BASELINES[0]);
  const listed = rows.filter((row) => data.portability.length || !BASELINES.includes(row.provider));
  if (listed.length) filters.push(selector("rival", "Baseline", rivalsIn(rows), rival), providerFilter(listed));
  if (!rows.length && compiledCells.size) return compiledSection();
  const empty = (text) => h("p.empty", null, text);
  const [devices, price, score] = [
    section("Devices side by side",
      note(`Geomean speed-up over ${rival}, from each device’s latest measured run. Workloads that have no ${rival} call anywhere are left out.`),
      sideBySide(rows, rival) || empty(`No run here measured a speed-up over ${rival}.`)),
    section("The price of portability",
      note("Geomean speed-up of the one-architecture kernel over the portable one. At 1× portability is free."),
      sideBySide(rows, "triton") || empty("No run here measured both triton and native.")),
    section("Pennycook’s score",
      note("The harmonic mean of efficiency over the named devices, or zero if one cannot run the case, averaged over the cases."),
      data.portability.length ? scoreTables() : empty("The score needs the same cases measured on two devices or more.")),
  ];
  // With one device there is nothing to set side by side yet, so what there is comes first.
  const isOneDevice = unique(rows.map((row) => row.device)).length < 2;
  return isOneDevice ? [price, compiledSection(), devices, score] : [devices, price, score, compiledSection()];
}
