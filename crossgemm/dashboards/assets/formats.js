// One shape across the formats of an operation: what each gains in speed, and loses.

/** Points too close to label apart share the label of the fastest among them. */
function rankLabels(ranking, loss) {
  const isNear = (a, b) => Math.abs(Math.log(loss(a) / loss(b))) < 0.15 && a.speedup_vs_torch / b.speedup_vs_torch < 1.04;
  const ranks = new Map();
  ranking.forEach((row, index) => {
    const leader = [...ranks.keys()].find((other) => isNear(other, row)) ?? row;
    ranks.set(leader, [...(ranks.get(leader) ?? []), index + 1]);
  });
  return (row) => ranks.get(row)?.join(", ") ?? "";
}

/** Speed-ups over torch compare only where torch did the same work. */
const taskOf = (row) => keyOf(row.workload.startsWith("swiglu"), row.variant.match(/\b(act|routing|rows)=\S+/g));

/** Each workload's fastest provider on one shape. */
function formatsSection(deviceRows, format) {
  const task = taskOf(deviceRows.find((row) => row.format === format));
  const rows = deviceRows.filter((row) => row.k > 0 && taskOf(row) === task && row.speedup_vs_torch && isShown(row.provider))
    .filter((row) => row.quantization_loss || row.error); // exact integer products serve no model as they are
  const elsewhere = new Set(rows.filter((row) => row.format !== format).map((row) => row.shape));
  const labels = new Map(rows.filter((row) => row.format === format && elsewhere.has(row.shape)).map((row) => [row.shape, row.brief_shape]));
  const shapes = [...labels.keys()];
  if (!shapes.length) return null;
  const shape = chosen("shape", shapes, shapes[0]);
  const onShape = rows.filter((row) => row.shape === shape);
  const fastest = [...groupBy(onShape, (row) => row.format).values()].map((group) => sortedRows(group, (row) => row.speedup_vs_torch, -1)[0]);
  const ranking = sortedRows(fastest, (row) => row.speedup_vs_torch, -1);
  // A logarithmic axis has no zero, so the formats that lose nothing get a place left of the rest.
  const losses = ranking.map((row) => row.quantization_loss).filter(Boolean);
  const none = 10 ** Math.floor(Math.log10(Math.min(0.1, ...losses) / 2));
  const loss = (row) => row.quantization_loss || none;
  const lossText = (row) => (row.quantization_loss ? scientific(row.quantization_loss) : "none");
  const lossAxis = logAxis("format loss", ranking.map(loss));
  lossAxis.ticktext = lossAxis.tickvals.map((value, index) => (value > none * 1.01 ? lossAxis.ticktext[index] : value > none * 0.99 ? "none" : ""));
  const label = rankLabels(ranking, loss);
  const isHemmedIn = (row) => ranking.some((other) =>
    loss(other) > loss(row) * 1.1 && loss(other) < loss(row) * 2 && Math.abs(Math.log(other.speedup_vs_torch / row.speedup_vs_torch)) < 0.04);
  const traces = tracesOf(ranking, (provider, group) => series(provider, group, {
    x: loss,
    y: (row) => row.speedup_vs_torch,
    hover: (row) => [row.format, `${ratio(row.speedup_vs_torch)}, format loss ${lossText(row)}`],
  }, { mode: "markers+text", text: group.map(label), textposition: group.map((row) => (isHemmedIn(row) ? "middle left" : "middle right")), cliponaxis: false }));
  return h("section", null,
    h("div.masthead", null, h("h2", null, "Across formats"), selector("shape", "Shape", [...labels], shape)),
    h("div.grid.beside-table", null,
      figure("Speed against format loss", "Up and left is better. Format loss is what quantizing the operands costs. Kernel error is what the kernel adds to that.", traces, {
        xaxis: lossAxis,
        yaxis: speedupAxis("speed-up over torch", ranking.map((row) => row.speedup_vs_torch)),
        margin: { l: 64, r: 32, t: 8, b: 52 },
        shapes: [rule(1)],
      }),
      table([
        { title: "#", numeric: true, cell: (row) => String(ranking.indexOf(row) + 1) },
        { title: "Workload", cell: (row) => evidenceLink(row, row.format) },
        { title: "Fastest", cell: (row) => providerLabel(row.provider) },
        { title: "vs torch", numeric: true, cell: (row) => ratio(row.speedup_vs_torch) },
        { title: "Format loss", numeric: true, cell: lossText },
        { title: "Kernel error", numeric: true, cell: (row) => scientific(row.error) },
      ], ranking)));
}
