// Figures are written as `crossgemm report` writes them.

/** Python rounds an exact tie to the even digit, and JavaScript rounds it up. */
function untied(value, decimals) {
  const halves = decimals < 0 ? (2 * value) / 10 ** -decimals : value * 2 ** (decimals + 1);
  return halves % 2 === 1 && Math.floor(value * 10 ** decimals) % 2 === 0 ? value * (1 - 1e-15) : value;
}

const decimalsFor = (value, digits) => digits - 1 - Math.floor(Math.log10(value));
const fixed = (value, decimals) => untied(value, decimals).toFixed(decimals);
const exponential = (value) => untied(value, decimalsFor(value, 2)).toExponential(1).replace(/e(.)(\d)$/, "e$10$2");

const orBlank = (format) => (value) => (value == null ? "" : format(value));
const amount = orBlank((value) => (value >= 99.95 ? fixed(value, 0) : untied(value, decimalsFor(value, 3)).toPrecision(3)));
const ratio = orBlank((value) => `${value >= 0.001 ? fixed(value, 3) : exponential(value)}×`);
const briefRatio = orBlank((value) => (value >= 0.005 && value < 9.995 ? fixed(value, 2) : amount(value)));
const share = orBlank((value) => `${fixed(value * 100, 0)}%`);
const signedShare = orBlank((value) => `${value < 0 ? "−" : "+"}${fixed(Math.abs(value * 100), 1)}%`);
const scientific = orBlank((value) => (value ? exponential(value) : "0"));
const plural = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;

function withInterval([value, low, high], format) {
  return low == null ? format(value) : `${format(value)} (${format(low)} to ${format(high)})`;
}
