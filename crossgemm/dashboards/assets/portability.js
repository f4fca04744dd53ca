// The same kernels from device to device.

function geomeanSummary(geomean) {
  if (!geomean) return notMeasured();
  if (geomean.rival_runs_nothing) return badge("unsupported", geomean.rival === BEST ? "no rival" : `no ${geomean.rival} call`);
  const bands = data.bands.map((band) => briefRatio(geomean.by_band[band]) || "–");
  const rivals = geomean.rival === BEST ? Object.keys(geomean.rivals).join(", ") : librariesOf([geomean]);
  return h("div.summary", null,
    h("div.causes.wrapping", null, geomean.overall != null && h("b", null, ratio(geomean.overall)), muted(rivals), weakBadge(geomean), tally(geomean.left_out)),
    muted(bands.join(" · ")));
}

/** A column for each device, and a line for each workload and provider with a geomean over `baseline`. */
function geomeansByDevice(rows, baseline, isListed) {
  const geomeans = [...groupBy(rows, (row) => keyOf(row.device, row.format, row.provider)).values()]
    .filter(([{ provider }]) => isListed(provider) && isShown(provider) && provider !== baseline)
    .map(([row]) => ({ ...geomeanOf(row, row.provider, baseline), device: row.device })).filter((geomean) => geomean.rival);
  const lines = [...groupBy(geomeans, (geomean) => keyOf(geomean.format, geomean.provider)).values()]
    .filter((line) => line.some((geomean) => geomean.cases));
  return lines.length > 0 && table([
    { title: "Workload", cell: ([first]) => first.format },
    { title: "Provider", cell: ([first]) => providerLabel(first.provider) },
    ...devicesOf(rows).map((device) =>
      ({ title: device, cell: (line) => geomeanSummary(line.find((geomean) => geomean.device === device)) })),
  ], lines);
}

function meter(value) {
  if (value == null) return notMeasured();
  return h("div.meter", null, h("b", null, share(value)), h("span", null, h("i", { style: `width:${Math.min(value, 1) * 100}%` })));
}

function scoreTables(scores) {
  return [...groupBy(scores, (score) => score.devices.join(", "))].map(([devices, group]) => [
    h("h3", null, `Over ${devices}`),
    table([
      { title: "Workload", cell: (score) => score.format },
      { title: "Provider", cell: (score) => providerLabel(score.provider) },
      { title: "By roofline", cell: (score) => meter(score.by_roofline) },
      { title: "By best known provider", cell: (score) => meter(score.by_best_provider) },
      { title: "Cases", cell: (score) => causes(String(score.cases),
        score.zero_cases > 0 && badge("unsupported", `${score.zero_cases} scored zero`)) },
    ], group),
  ]);
}

async function portabilityView() {
  const chip = chosen("chip", data.chips.map((each) => each.target));
  const chipFilter = data.chips.length > 0 && selector("chip", "Compiled for", [["", "All chips"], ...data.chips.map((each) => [each.target, each.name])], chip);
  const method = chosenMethod();
  if (chip || (!method && compiledCells.size)) return [filterBar(chipFilter), compiledSection(chip)];
  const rows = (await loadScope(currentRuns(method))).rows.filter((row) => row.evidence === "measured");
  const filters = [methodFilter(method)];
  const baseline = chooseBaseline(filters, rows);
  const scores = data.portability.filter((score) => score.method === method?.name);
  const isPortable = (provider) => provider === "triton" || plugins.includes(provider) || (provider === "crossgemm" && !providersOf(rows).includes("triton"));
  const [speedups, price, score] = [
    section("The portable kernel on each device",
      note(`Geomean speed-up over ${baselineName(baseline)}, and below it for ${data.bands.map(bandName).join(", ")} tokens.`),
      geomeansByDevice(rows, baseline, isPortable) || empty(`No run here measured its speed-up over ${baselineName(baseline)}.`)),
    section("The price of portability",
      note("Geomean speed-up of the one-architecture kernel over the portable one, and by tokens. At 1× portability is free."),
      geomeansByDevice(rows, "triton", (provider) => provider === "native") || empty("No run here measured both triton and native.")),
    section("Pennycook’s score",
      note("The harmonic mean of efficiency over the named devices, or zero if one cannot run the case, averaged over the cases."),
      scores.length ? scoreTables(scores.filter((each) => isShown(each.provider))) : empty("The score needs the same cases measured the same way on two devices or more.")),
  ];
  // With one device there is nothing to set side by side yet, so what there is comes first.
  const isOneDevice = devicesOf(rows).length < 2;
  return [
    filterBar(filters, chipFilter, rows.length > 0 && providerFilter(rows)),
    isOneDevice ? [compiledSection(), price, speedups, score] : [speedups, price, score, compiledSection()],
  ];
}
