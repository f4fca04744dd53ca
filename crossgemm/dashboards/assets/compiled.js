// The cross-compile matrix: what the compiler made for chips that nothing ran on.

const compiledCells = new Map(data.compiled.map((cell) =>
  [keyOf("compiled", cell.triton, cell.workload, cell.provider, cell.target), cell]));

const chipName = (target) => data.chips.find((chip) => chip.target === target).name;

function compiledSummary(cell) {
  const codes = cell.kernels.filter((kernel) => kernel.status === "ok" && kernel.code).map((kernel) => kernel.code);
  const instructions = unique(codes.map((code) => code.matrix_instruction).filter(Boolean));
  const faults = unique(cell.kernels.map((kernel) => kernel.status)).filter((status) => status !== "ok");
  return h("div.causes.wrapping", null,
    codes.length > 0 && (instructions.join(", ") || "no matrix unit"),
    codes.some((code) => code.matrix_path === "emulated") && badge("emulated"),
    codes.some((code) => code.spills) && badge("spills"),
    faults.map((status) => badge(status)));
}

function compiledEvidence(cell) {
  const yesNo = (holds) => (holds ? "yes" : "no");
  const codeFacts = (code) => [
    ["Kernel", code.kernel],
    ["Matrix instruction", code.opcode && `${code.opcode} (${code.matrix_path})`],
    ["TMA", yesNo(code.tma)],
    ["Warp-specialised", yesNo(code.warp_specialized)],
    ["Registers", `${code.registers}, with ${code.spills} spilled`],
    ["Shared bytes", `${code.shared_bytes} of ${code.shared_limit_bytes}`],
    ["Occupancy", share(code.occupancy)],
  ];
  return [
    [providerLabel(cell.provider), ` · ${cell.workload} · ${chipName(cell.target)} (${cell.target})`],
    notice(`Compiled with Triton ${cell.triton}, not measured. This code did not run.`),
    h("div.facts", null, cell.kernels.map(({ shape, status, reason, config, code }) =>
      facts(shape, [["Status", [badge(status), " ", reason]], ["Config", config], ...(code ? codeFacts(code) : [])]))),
  ];
}

/** For one target, or for all. */
function compiledSection(only) {
  const title = ["Cross-compile matrix ", badge("compiled", "compiled, not measured")];
  if (!compiledCells.size) {
    return section(title, empty("Pass a file from crossgemm compile --save to crossgemm dashboard to see this."));
  }
  const shown = [...compiledCells].map(([id, cell]) => ({ id, ...cell }))
    .filter((cell) => isShown(cell.provider) && (!only || cell.target === only));
  shown.sort((a, b) => providers.indexOf(a.provider) - providers.indexOf(b.provider));
  // The native kernels are for one architecture, so elsewhere nothing is missing.
  const gap = (provider) => (provider === "native" ? "" : badge("not measured", "not compiled"));
  const entry = (cell, { provider }) => (cell ? evidenceLink(cell, compiledSummary(cell)) : gap(provider));
  return section(title,
    note("The matrix instruction in the machine code of each workload’s default configs. It says nothing of speed. Emulated means that the matrix unit does not take the operands or their scales as they are."),
    [...groupBy(shown, (cell) => cell.triton)].map(([version, cells]) => [
      h("h3", null, `Triton ${version}`),
      table([
        { title: "Workload", cell: ([first]) => first.workload },
        { title: "Provider", cell: ([first]) => providerLabel(first.provider) },
        ...unique(cells.map((cell) => cell.target)).map((target) =>
          ({ title: h("span", null, chipName(target), " ", h("div.target", null, target)), cell: (line) => entry(line.find((cell) => cell.target === target), line[0]) })),
      ], [...groupBy(cells, (cell) => keyOf(cell.workload, cell.provider)).values()]),
    ]));
}
