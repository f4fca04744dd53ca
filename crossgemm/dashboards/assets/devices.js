// The same case's time on two devices or more.

const deviceSlot = (device) => 1 + (devices.indexOf(device) % (SLOTS - 1));
const deviceLabel = (device) => h("span.provider", { "data-slot": deviceSlot(device) }, device);

/** `line` holds one case's rows, a device each. There is no fastest unless it clearly beats another. */
function fastestOf(line) {
  const [first, second] = sortedRows(line, (row) => row.median_us, 1);
  return second.median_us > first.median_us * (1 + TIE) ? first : null;
}

function deviceCell(line, device) {
  const row = line.find((each) => each.device === device);
  if (!row) return notMeasured();
  if (row.median_us == null) return evidenceLink(row, rowBadge(row));
  const times = line.map((each) => each.median_us).filter(Boolean);
  const [least, most] = [Math.min(...times), Math.max(...times)];
  const place = fastestOf(line) === row ? "fastest" : row.median_us <= least * (1 + TIE) ? "level" : `${briefRatio(row.median_us / least)}×`;
  return h("div.timing", { "data-slot": deviceSlot(device) },
    evidenceLink(row, amount(row.median_us)),
    h("span.track", { "aria-hidden": "true" }, h("i", { style: `width:${(100 * row.median_us) / most}%` })),
    h(place === "fastest" ? "b" : "span.muted", null, times.length > 1 && place),
    graveFlags(row).map((flag) => badge("flagged", flag)));
}

/** Each other device's speed-up over the first. */
function devicesFigure(lines, [first, ...others], provider) {
  const rows = lines.flatMap((line) => {
    const base = line.find((row) => row.device === first)?.median_us;
    return line.filter((row) => base && row.median_us).map((row) => ({ ...row, speedup: base / row.median_us }));
  });
  const mapping = { x: (row) => row.m, y: (row) => row.speedup, hover: (row) => [row.device, `${amount(row.median_us)} µs, ${ratio(row.speedup)}`] };
  const traces = others.map((device) => {
    const trace = longSeries(provider, rows.filter((row) => row.device === device), mapping, { mode: "markers" });
    Object.assign(trace.marker, { color: themed(`provider-${deviceSlot(device)}`), symbol: SYMBOLS[deviceSlot(device)] });
    return { ...trace, name: asText(device) };
  });
  return figure(`Speed-up over ${first}`, "Higher is faster.", traces, { xaxis: mAxis(rows), yaxis: speedupAxis("speed-up", rows.map(mapping.y)), shapes: [rule(1)] });
}

function nothingShared() {
  const measured = unique(data.runs.filter((run) => run.method).map((run) => `${run.device}: ${run.suite}, ${run.method}`));
  return section("Devices side by side",
    empty("No case here was timed the same way on two devices. Run one suite on each, and pass both runs to crossgemm dashboard."),
    measured.slice(-8).map((text) => note(text)));
}

async function devicesView() {
  const comparable = data.methods.filter((method) => method.has_shared_cases).map((method) => method.name);
  if (!comparable.length) return nothingShared();
  const method = methods.get(chosen("method", comparable, comparable[0]));
  const all = records(await readPart(`devices-${method.number}`)).map((row) => ({ ...row, id: rowId(row) }));
  const filters = [comparable.length > 1 && selector("method", "Method", comparable.map(methodOption), method.name)];
  const ofWorkload = narrow(filters, all, "workload", "Workload", "format", "All workloads");
  const offered = devicesOf(all);
  const shown = offered.filter((device) => !state.getAll("without").includes(device));
  const linesOf = (provider) => {
    const rows = ofWorkload.filter((row) => row.provider === provider && shown.includes(row.device));
    return [...groupBy(rows, (row) => keyOf(row.format, row.sizes)).values()].filter((line) => line.length > 1);
  };
  const names = providersOf(ofWorkload);
  const provider = chosen("provider", names, names.find((name) => linesOf(name).length) ?? names[0]);
  filters.push(selector("provider", "Provider", names, provider), toggles("without", "Devices", offered, deviceLabel));
  const lines = linesOf(provider);
  const isOneWorkload = unique(lines.map(([first]) => first.format)).length === 1;
  const absent = devices.filter((device) => !offered.includes(device) && isMeasured(device));
  const winners = lines.map((line) => fastestOf(line)?.device);
  return [filterBar(filters), section("Devices side by side",
    note(`Median µs of ${provider} on each case, and that time as a multiple of the fastest. Timed with ${method.name}.`),
    absent.length > 0 && note(`Not here, as they share no case that was timed this way: ${absent.join(", ")}.`),
    lines.length ? [
      h("p.causes.wins", null, shown.map((device) =>
        h("span", null, deviceLabel(device), " is fastest on ", h("b", null, String(winners.filter((name) => name === device).length)), ` of ${winners.length}`))),
      isOneWorkload && devicesFigure(lines, shown, provider),
      h("div.side-by-side", null, pagedTable([
        { title: "Workload", cell: ([first]) => link({ workload: first.format }, first.format) },
        { title: "M×N×K", cell: ([first]) => first.sizes },
        ...shown.map((device) => ({ title: deviceLabel(device), cell: (line) => deviceCell(line, device) })),
      ], lines)),
    ] : empty(shown.length < 2 ? "Choose two devices or more." : `${provider} ran none of these cases on two of these devices.`))];
}
