// One device's nights by workloads, the newest first, and what changed on one of them.

const GRID_NIGHTS = 120;
const QUIET = ["added", "not ok", "not compared"];
const WORDS = { same: "passed", added: "nothing earlier", "not ok": "unsupported" };

/** The gravest thing that happened to a workload on a night. An incomplete night is never "same". */
function cellMark(night, cell) {
  const mark = cell?.marks[0]?.[0];
  if (night.shortfall && !data.faults.includes(mark)) return "incomplete";
  if (!cell) return "";
  const judged = Object.keys(cell.verdicts).filter((verdict) => !QUIET.includes(verdict));
  return mark ?? (judged.some((verdict) => verdict !== "inconclusive") ? "same" : judged[0] ?? "added");
}

const stepsOf = (night) => night.cells.filter((cell) => cell.marks.some(([mark]) => !mark.startsWith("still")));
const square = (mark, attributes) => h(attributes ? "a.square" : "i.square", { "data-mark": mark, ...attributes }, mark !== "same" && SIGNS.get(mark));

function nightsGrid(track, nights, selected, format) {
  const newest = nights.length - 1 - Math.floor((nights.length - 1 - selected) / GRID_NIGHTS) * GRID_NIGHTS;
  const columns = nights.slice(Math.max(0, newest + 1 - GRID_NIGHTS), newest + 1).reverse();
  const dateOf = (night) => runs.get(night.run).date;
  const current = (night) => night === nights[selected] && "date";
  const heading = (night) => h("a.night", { role: "columnheader", href: linkTo({ night: night.run, shape: "" }), title: dateOf(night), "aria-current": current(night) },
    dateOf(night).slice(5, 10), night.environment.length > 0 && " •");
  const cell = (night, workload) => {
    const mark = cellMark(night, night.cells.find((each) => each.format === workload));
    const words = `${workload}, ${dateOf(night)}: ${WORDS[mark] ?? (mark || "not run")}`;
    const href = linkTo({ night: night.run, workload, shape: "" });
    return square(mark, { role: "cell", href, title: words, "aria-label": words, "aria-current": current(night), tabindex: -1 });
  };
  const name = (workload) => h("a.name", { role: "rowheader", href: linkTo({ workload, shape: "" }), title: workload, "aria-current": workload === format }, workload);
  const used = new Set(columns.flatMap((night) => night.cells.map((each) => cellMark(night, each))));
  const legend = ["same", ...data.marks, "inconclusive", "incomplete", "added"].filter((mark) => used.has(mark));
  const page = (index, words) => nights[index] && link({ night: nights[index].run }, words);
  return [
    h("div.scroll", { tabindex: 0 }, h("div.nights", { role: "table", "aria-label": "Nights by workloads" },
      h("div", { role: "row" }, h("span.name.corner", { role: "columnheader" }, "newest first"), columns.map(heading)),
      track.formats.map((workload) => h("div", { role: "row" }, name(workload), columns.map((night) => cell(night, workload)))))),
    h("p.causes.legend", null,
      legend.map((mark) => h("span", null, square(mark), WORDS[mark] ?? mark)), h("span", null, "• the environment changed"),
      page(newest + GRID_NIGHTS, "Later nights"), page(newest - GRID_NIGHTS, "Earlier nights")),
  ];
}

/** Scrolls the grid sideways, if the chosen night is out of sight or under the workloads' names. */
function revealNight() {
  const [night, names] = [".night[aria-current]", ".nights .name"].map((selector) => document.querySelector(selector)?.getBoundingClientRect());
  if (!night) return;
  const holder = document.querySelector(".nights").parentElement;
  const { right } = holder.getBoundingClientRect();
  if (night.left < names.right || night.right > right) holder.scrollLeft += night.left - (names.right + right) / 2;
}

/** The night in a line: what is wrong with it, or else that it passed. */
function nightVerdict(night) {
  const marks = groupBy(night.cells.flatMap((cell) => cell.marks), ([mark]) => mark);
  const counts = data.marks.filter((mark) => marks.has(mark)).map((mark) => [mark, sum(marks.get(mark).map(([, count]) => count))]);
  const cells = night.cells.map((cell) => cellMark(night, cell));
  const isSound = !night.shortfall && counts.every(([mark]) => ["recovered", "faster"].includes(mark));
  const soundness = () => {
    if (cells.includes("inconclusive")) return badge("inconclusive");
    return cells.every((mark) => mark === "added") ? badge("added", "nothing earlier to compare with") : badge("ok", "no regression");
  };
  return causes(night.shortfall && badge("incomplete", night.shortfall), isSound && soundness(),
    counts.map(([mark, count]) => badge(mark, `${plural(count, "row")} ${mark}`)));
}

async function nightSection(night, format) {
  const run = runs.get(night.run);
  await loadRun(run);
  const marked = run.rows.filter((row) => row.mark && (!format || row.format === format));
  const gravestFirst = sortedRows(sortedRows(marked, (row) => Math.abs(row.change), -1), (row) => data.marks.indexOf(row.mark), 1);
  const cells = night.cells.filter((cell) => !format || cell.format === format);
  const others = groupBy(cells.flatMap((cell) => Object.entries(cell.verdicts)), ([verdict]) => verdict);
  const vanished = unique(cells.flatMap((cell) => cell.vanished));
  return section([`The night of ${run.date} UTC`, format && ` · ${format}`],
    h("div.masthead.about", null, aboutRun(run), link({ view: "overview", run: run.id }, "Its overview")),
    night.environment.length > 0 && notice(`Changed since the night before: ${night.environment.map(changeText).join(", ")}.`),
    vanished.length > 0 && notice(`No longer run: ${vanished.join(", ")}.`),
    gravestFirst.length > 0 && h("div.marked", null, pagedTable([
      { title: "Workload", cell: (row) => link({ workload: row.format, shape: row.shape.slice(row.name.length).trim() }, row.format) },
      { title: "M×N×K", cell: shapeLink },
      { title: "Provider", cell: (row) => providerLabel(row.provider) },
      { title: "Status", cell: markBadge },
      { title: "µs", numeric: true, cell: (row) => amount(row.median_us) },
      { title: "Against", cell: (row) => row.against && link({ night: row.against }, runs.get(row.against).date) },
      { title: "Likely cause", cell: (row) => h("div.summary", null, row.why || row.reason) },
    ], gravestFirst)),
    !night.shortfall && others.size > 0 && note(`${marked.length ? "Other rows" : "Rows"}: `,
      [...others].map(([verdict, counts]) => `${sum(counts.map(([, count]) => count))} ${verdict === "not ok" ? WORDS[verdict] : verdict}`).join(", "), "."));
}

function stepsSection(nights) {
  const eventful = nights.filter((night) => night.shortfall || stepsOf(night).length).reverse();
  const step = (night) => (cell) => {
    const [mark] = cell.marks.find(([each]) => !each.startsWith("still"));
    return link({ night: night.run, workload: cell.format, shape: "" }, badge(mark, `${cell.format} ${mark}`));
  };
  return eventful.length > 0 && section("Every step", pagedTable([
    { title: "Run", cell: (night) => link({ night: night.run, workload: "", shape: "" }, runs.get(night.run).date) },
    { title: "What moved", cell: (night) => h("div.causes.wrapping", null, night.shortfall && badge("incomplete", night.shortfall), stepsOf(night).map(step(night))) },
    { title: "Environment", cell: (night) => night.environment.map((change) => h("div", null, changeText(change))) },
  ], eventful));
}

async function historyView() {
  const filters = [];
  const ofDevice = narrow(filters, sortedRows(data.tracks, (track) => track.nights, -1), "device", "Device", "device");
  const usual = ofDevice.find((track) => track.nights > 1 && track.method === defaultRuns.get(track.device).method) ?? ofDevice[0];
  const method = chosen("method", ofDevice.map((track) => track.method), usual.method);
  const track = ofDevice.find((each) => each.method === method);
  if (ofDevice.length > 1) filters.push(selector("method", "Method", ofDevice.map((each) => methodOption(each.method)), method, ["night", "shape"]));
  if (track.nights < 2) {
    return [filterBar(filters), section("History", empty(`${track.device} has one run${method && ` with ${method}`}. Pass later ones to crossgemm dashboard to see what changed.`))];
  }
  const nights = await readPart(track.part);
  const ids = nights.map((night) => night.run);
  const selected = ids.indexOf(chosen("night", ids) || ids.at(-1));
  const format = chosen("workload", track.formats);
  filters.push(
    selector("night", "Night", ids.map((id) => [id, runs.get(id).date]).reverse(), ids[selected]),
    selector("workload", "Workload", [["", "All workloads"], ...track.formats], format));
  return [
    filterBar(filters),
    h("section", null,
      h("div.masthead.about", null, h("h2", null, runs.get(ids[selected]).date, " ", muted(selected === ids.length - 1 ? `the newest of ${ids.length}` : `${selected + 1} of ${ids.length}`)),
        h("div.night-verdict", null, nightVerdict(nights[selected]))),
      nightsGrid(track, nights, selected, format),
      note(`Each row is judged as crossgemm compare judges it, against the last night on which it passed. A step is a change of over ${share(data.fail_on)}.`)),
    await nightSection(nights[selected], format),
    format && await trailSection(track, nights, format, selected),
    stepsSection(nights),
  ];
}
