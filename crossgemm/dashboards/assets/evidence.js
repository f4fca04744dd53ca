// The dialog that shows what stands behind one row.

const TELEMETRY = new Map([
  ["clock_mhz", "Clock, MHz"], ["memory_clock_mhz", "Memory clock, MHz"], ["power_w", "Power, W"],
  ["power_limit_w", "Power limit, W"], ["temperature_c", "Temperature, °C"],
  ["throttling", "Throttling"], ["other_processes", "Other processes"], ["memory_after_bytes", "Bytes held after"],
]);

function facts(title, pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== "" && value !== false);
  const entries = known.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]);
  return known.length > 0 && h("div", null, h("h3", null, title), h("dl", null, entries));
}

function telemetryText(value) {
  if (Array.isArray(value)) return value.map(telemetryText).join(", ") || "none";
  if (typeof value === "number") return String(Math.round(value));
  return typeof value === "string" || value == null ? value : JSON.stringify(value);
}

function against(row, baseline) {
  const rival = rivalOf(row, baseline);
  if (!rival || rival === row || rival.outcome === FELL_BACK) return null;
  const time = rival.median_us != null && `${amount(rival.median_us)} µs`;
  const name = baseline === BEST ? rival.provider : !data.ours.includes(baseline) && rival.implementation;
  const about = [name, time, rival.reason, rival.flags].filter(Boolean).join(", ");
  const verdict = rival.status === "ok" ? speedupText(row, baseline) : badge(rival.status);
  const weakness = rival.weakness && h("div.caveat", null, `† Weak baseline: ${rival.weakness}.`);
  return [verdict, h("div", null, evidenceLink(rival, about || "its evidence")), weakness];
}

function samplesFigure(row) {
  const rows = [row, ...[BEST, "vendor", "torch"].map((name) => rivalOf(row, name))];
  const traces = unique(rows.filter((each) => each?.samples > 0)).map((each) => {
    let round = 0;
    const points = each.samples_us.flatMap((process) => [...process.map((us) => ({ ...each, us, round: ++round })), null]);
    const trace = series(each.provider, points, { x: (p) => p.round, y: (p) => p.us, hover: (p) => [`${p.us} µs`] });
    trace.marker.size = 5;
    return trace;
  });
  return figure("Samples, in the order taken", "", traces, {
    xaxis: axis("round"),
    yaxis: timeAxis("µs per call", traces.flatMap((trace) => trace.y)),
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
  });
}

function rowEvidence(row) {
  const run = runs.get(row.run);
  const warnings = [...row.flags.split(" ").filter(Boolean).map((flag) => `${flag}: ${data.flags[flag]}`), ...row.notes];
  const timing = `${plural(row.samples, "sample")} of ${plural(row.calls_per_sample, "call")}`;
  return [
    [providerLabel(row.provider), ` · ${row.format} · ${row.shape}`],
    h("p", null, badge(row.outcome), " ", row.reason),
    row.evidence === "interpreted" && notice(data.not_performance),
    warnings.map((warning) => notice(warning)),
    row.weakness && notice(`A weak baseline: ${row.weakness}.`),
    h("div.facts", null,
      facts("Speed, with 95% intervals", [
        ["Time, µs", withInterval([row.median_us, row.median_low_us, row.median_high_us], amount)],
        ...[BEST, ...providers].map((name) => [`Over ${name === BEST ? "best rival" : name}`, row.median_us != null && against(row, name)]),
        ["TFLOP/s", amount(row.tflops)],
        ["GB/s", amount(row.gbps)],
        ["Share of roofline", share(row.roofline_share)],
        ["Against", row.against && [`${runs.get(row.against).date} `, markBadge(row), " ", row.why]],
      ]),
      facts("What ran", [
        ["Options", !row.format.endsWith(row.variant) && row.variant],
        ["Implementation", row.implementation !== row.config && row.implementation],
        ["Config", row.config],
        ["Config source", row.config_source],
        ["Operands", row.operand_dtype],
        ["Kernel error", scientific(row.error)],
        ["Error bound used", share(row.bound_used)],
        ["Format loss", scientific(row.quantization_loss)],
      ]),
      facts("Conditions", [
        ["Method", row.timer && `${row.launch} launches, ${row.cache} cache, ${row.timer} timer`],
        ["Taken", row.samples > 0 && `${timing}, in ${plural(row.processes, "process", "processes")}`],
        ...Object.entries(row.telemetry).map(([name, value]) => [TELEMETRY.get(name) ?? name, telemetryText(value)]),
      ]),
      facts("Run", [
        ["Device", `${row.device} (${run.arch})`],
        ["Started", `${run.date} UTC`],
        ...Object.entries(run.software),
      ])),
    row.samples > 0 && (run.is_whole ? samplesFigure(row) : note("The page keeps the samples of recent runs only. A dashboard of this run alone has them.")),
    h("h3", null, "Reproduce"),
    h("pre", { tabindex: 0 }, row.command || run.command),
  ];
}

/** Opens the dialog on a title and its content, or with neither closes it. */
function showEvidence(title, ...content) {
  const dialog = byId("evidence");
  eraseFigures(dialog);
  if (!title) {
    dialog.close();
    return dialog.replaceChildren();
  }
  const close = h("button", { type: "button", click: () => dialog.close() }, "Close");
  dialog.replaceChildren(
    h("div.masthead", null, h("h2", { id: "evidence-title" }, title), close),
    h("div.sheet", null, content));
  if (!dialog.open) dialog.showModal();
  close.focus();
  drawFigures();
}
