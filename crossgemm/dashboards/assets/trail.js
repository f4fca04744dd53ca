// One workload's cases from night to night.

const RECENT_NIGHTS = 6;

function markBadge({ mark, verdict, change }) {
  const name = mark || verdict;
  const hasMoved = change != null && /slower|faster/.test(name);
  return badge(name, hasMoved ? `${signedShare(change)} ${name}` : name);
}

const changeText = ([name, before, after]) => `${name} ${before} → ${after}`;

function trailFigure(points, nights) {
  const x = (point) => point.night;
  // Providers that move together would cover each other's labels, so a night gets one.
  const steps = sortedRows(points.filter((point) => ["slower", "faster"].includes(point.mark)), (point) => Math.abs(point.change), -1);
  const labelled = [...groupBy(steps, x).values()].map(([largest]) => largest);
  const traces = tracesOf(points, (provider, group) => {
    // Times by different timers do not compare, so no line joins them.
    const broken = group.flatMap((point) => (point.verdict === "not compared" ? [null, point, null] : [point]));
    const hover = (point) => [runs.get(point.run).date, `${amount(point.median_us)} µs`, point.mark || point.verdict];
    const trace = series(provider, broken, { x, y: (point) => point.median_us, hover }, {
      mode: "lines+markers+text",
      text: broken.map((point) => (labelled.includes(point) ? `${SIGNS.get(point.mark)} ${signedShare(point.change)}` : "")),
      textposition: "top left",
      textfont: { color: themed("text") },
      cliponaxis: false,
    });
    if (nights.length > 30) trace.marker.size = 5;
    return trace;
  });
  const changes = nights.map((night, index) => ({ ...night, at: index - 0.5 })).filter((night) => night.environment.length).slice(-20);
  const every = Math.ceil(nights.length / (innerWidth < 760 ? 3 : 8));
  const tickvals = nights.map((_, index) => index).filter((index) => (nights.length - 1 - index) % every === 0);
  const ticktext = tickvals.map((index) => asText(runs.get(nights[index].run).date).replace(" ", "<br>"));
  return figure(`Time on ${points[0].sizes}`, "Lower is faster. A dotted line marks a change in the environment.", [...traces, ...statusStrip(points, x)], {
    xaxis: axis("", { tickvals, ticktext, range: [-0.5, nights.length - 0.5], showgrid: false, tickangle: 0 }),
    yaxis: timeAxis("µs", points.map((point) => point.median_us)),
    margin: { l: 64, r: 32, t: 28, b: 48 },
    shapes: changes.map(({ at }) => ({ type: "line", yref: "paper", y0: 0, y1: 1, x0: at, x1: at, line: { color: themed("muted"), width: 1, dash: "dot" } })),
    annotations: changes.map(({ at, environment }) => ({
      x: at, yref: "paper", y: 1, yanchor: "bottom", showarrow: false,
      text: changes.length > 3 ? "•" : asText(environment.length > 1 ? plural(environment.length, "change") : `${environment[0][0]} ${environment[0][2]}`),
      hovertext: environment.map((change) => asText(changeText(change))).join("<br>"),
    })),
  });
}

function trailEntry(point) {
  const value = point.median_us == null ? badge(point.status) : amount(point.median_us);
  const mark = point.mark && point.status === "ok" && markBadge(point);
  return causes(evidenceLink(point, value), mark, graveFlags(point).map((flag) => badge("flagged", flag)));
}

async function trailSection(track, nights, format, selected) {
  const points = records(await readPart(`${track.part}-${track.formats.indexOf(format)}`));
  for (const point of points) point.id = rowId(Object.assign(point, { run: nights[point.night].run, format }));
  // The case that moved most on the chosen night comes first, and else the one with most history.
  const interest = (group) => 1e6 * Math.max(0, ...group.filter((point) => point.night === selected && point.mark).map((point) => Math.abs(point.change ?? 1)))
    + unique(group.map((point) => point.night)).length;
  const ordered = sortedRows([...groupBy(points, (point) => point.sizes).values()], interest, -1).flat();
  const isTimed = points.some((point) => point.median_us != null);
  const filters = [];
  const ofShape = isTimed ? narrow(filters, ordered, "shape", "Shape", "sizes").filter((point) => isShown(point.provider)) : [];
  const recent = unique(points.map((point) => point.night)).sort((a, b) => b - a).filter((night) => night <= selected).slice(0, RECENT_NIGHTS);
  const listed = ordered.filter((point) => recent.includes(point.night) && isShown(point.provider));
  const cell = (own) => (own.length ? own.map(trailEntry) : notMeasured());
  return section(format,
    filterBar(filters, providerFilter(points)),
    ofShape.length > 0 && [doubts(ofShape), trailFigure(ofShape, nights)],
    listed.length > 0 && [h("h3", null, isTimed ? "Every case, in µs" : "Every case"), pagedTable([
      { title: "M×N×K", cell: ([first]) => first.sizes },
      { title: "Provider", cell: ([first]) => providerLabel(first.provider) },
      ...recent.map((night) => ({ title: runs.get(nights[night].run).date, cell: (line) => cell(line.filter((point) => point.night === night)) })),
    ], [...groupBy(listed, (point) => keyOf(point.sizes, point.provider)).values()])]);
}
