// The overview's first screen: a card for every chip, with its evidence level and its verdict.

// A geomean this near to 1× is level with its rival.
const TIE = 0.02;
const STANDINGS = ["ahead", "level", "behind"];

const standingOf = (speedup) => (speedup > 1 + TIE ? "ahead" : speedup < 1 - TIE ? "behind" : "level");

function card(kind, name, evidence, target, ...content) {
  return h(`a.card.${kind}`, { href: linkTo(target) }, h("div.title", null, h("b", null, name), badge(evidence)), content);
}

/** How one provider's workloads stand against the baseline. A lead over a weak one is no lead. */
function verdict(scores, baseline) {
  const geomeans = scores.map((score) => geomeanOf(score, score.provider, baseline)).filter((geomean) => geomean?.overall != null);
  const fair = geomeans.filter((geomean) => !geomean.caveat || standingOf(geomean.overall) === "behind");
  const counts = countBy(fair, (geomean) => standingOf(geomean.overall));
  const last = sortedRows(fair, (geomean) => geomean.overall, 1)[0];
  const aside = [[geomeans.length - fair.length, "only a weak baseline"], [scores.length - geomeans.length, "no figure"]]
    .filter(([count]) => count).map(([count, what]) => `${count} with ${what}`);
  return h("div.verdict", null,
    h("div", null, providerLabel(scores[0].provider), ` against ${baselineName(baseline)}, on ${plural(scores.length, "workload")}`),
    fair.length > 0 && [
      h("div.standings", null, STANDINGS.map((name) => h("span", { "data-standing": name }, h("strong", null, String(counts[name] ?? 0)), ` ${name}`))),
      h("div.split", { "aria-hidden": "true" }, STANDINGS.map((name) => counts[name] && h("i", { "data-standing": name, style: `flex:${counts[name]}` }))),
    ],
    note([last && `Lowest: ${last.format}, ${briefRatio(last.overall)}× ${Object.keys(last.rivals)[0]}`, aside.join(", ")].filter(Boolean).join(" · ")));
}

function runCard(device, scope, baseline) {
  const [own, scores, rows] = [scope.runs, scope.scores, scope.rows].map((items) => items.filter((item) => item.device === device));
  const failures = rows.filter((row) => ["incorrect", "failed", "timeout"].includes(row.status));
  const byProvider = [...groupBy(scores.filter((score) => isShown(score.provider)), (score) => score.provider).values()];
  return card("ran", device, own[0].evidence, { device },
    own[0].method
      ? byProvider.map((group) => verdict(group, baseline))
      : note(`${plural(rows.filter((row) => row.status === "ok").length, "row")} passed. Correctness only: there are no times.`),
    causes(
      tally(countBy(failures, (row) => `${row.provider} ${row.status}`)),
      unique(rows.flatMap(graveFlags)).map((flag) => badge("flagged", flag)),
      own.some((run) => run.shortfall) && badge("incomplete")));
}

/** A device that has no run by the method shown. Its figures are a click away, and never beside these. */
function otherMethodCard(run, method) {
  const shown = method?.name.split(", ") ?? [];
  const differences = run.method.split(", ").filter((part) => !shown.includes(part));
  return card("apart", run.device, run.evidence, { device: run.device, run: "", method: "" },
    note(chosenRun() || !differences.length ? "In another run" : `Shown apart: ${differences.join(", ")}`));
}

function compiledCard({ target, name, workloads }) {
  const { ok = 0, emulated = 0, failed = 0 } = workloads;
  return card("compiled", name, "compiled", { view: "portability", chip: target },
    note(`${ok + emulated} of ${plural(sum(Object.values(workloads)), "workload")}`, emulated > 0 && `, ${emulated} emulated`),
    failed > 0 && causes(tally({ failed })));
}

function chipCards(scope, method, baseline) {
  const shown = devicesOf(scope.runs);
  const hasRun = (chip) => data.runs.some((run) => run.method && run.arch === chip.target && `${run.device} `.startsWith(`${chip.name} `));
  return [
    h("div.cards", null, shown.map((device) => runCard(device, scope, baseline))),
    h("div.cards.small", null,
      devices.filter((device) => !shown.includes(device)).map((device) => otherMethodCard(defaultRuns.get(device), method)),
      data.chips.filter((chip) => !hasRun(chip)).map(compiledCard)),
  ];
}
