// Page elements. Strings become text nodes and are never parsed as HTML.

function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value != null && value !== false) element.setAttribute(key, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false && child !== "") element.append(child);
  }
  return element;
}

const FELL_BACK = "fell back to triton";

// Each has a sign of its own, so that colour never carries the meaning alone.
const SIGNS = new Map([
  ["ok", "✓"], ["incorrect", "✕"], ["failed", "!"], ["timeout", "…"], ["unsupported", "∅"], [FELL_BACK, "→"],
  ["slower", "▲"], ["faster", "▼"], ["same", "="], ["inconclusive", "?"], ["broken", "✕"], ["fixed", "✓"],
  ["still slower", "△"], ["still broken", "×"], ["recovered", "✓"], ["missing", "–"], ["not compared", "≠"], ["incomplete", "…"],
]);

function badge(status, text = status) {
  const sign = SIGNS.has(status) && h("span", { "aria-hidden": "true" }, `${SIGNS.get(status)} `);
  return h("span.badge", { "data-status": status }, sign, text);
}

const rowBadge = (row) => h("span", { title: row.reason }, badge(row.outcome));
const notMeasured = () => badge("not measured");
const muted = (...content) => h("span.muted", null, ...content);
const note = (...content) => h("p.note", null, ...content);
const notice = (...content) => h("p.notice", null, ...content);
const section = (title, ...content) => h("section", null, h("h2", null, title), ...content);

const empty = (...content) => h("p.empty", null, ...content);
const causes = (...content) => h("div.causes", null, ...content);

/** A badge for each cause and its count, such as "2 marlin failed". */
function tally(counts) {
  return Object.entries(counts).map(([cause, count]) => {
    const status = SIGNS.has(cause) ? cause : cause.split(" ").at(-1);
    return badge(SIGNS.has(status) ? status : "not measured", `${count} ${cause.replace(/^no /, "with no ")}`);
  });
}

const countBy = (items, key) => Object.fromEntries([...groupBy(items, key)].map(([name, group]) => [name, group.length]));
const weakMark = (why) => why && h("abbr.weak-mark", { title: `Weak baseline: ${why}` }, "†");

const GRAVE_FLAGS = ["above-peak", "shared-gpu", "throttled"];
const graveFlags = (row) => GRAVE_FLAGS.filter((flag) => row.flags.includes(flag));
const doubts = (rows) => Object.entries(countBy(rows.flatMap(graveFlags), (flag) => flag))
  .map(([flag, count]) => notice(`${plural(count, "row")} flagged ${flag}: ${data.flags[flag]}.`));

// A slot is a colour and a mark in the style sheet. Plugins and open rivals take the rest in turn.
const OWN_SLOTS = ["crossgemm", "triton", "native", "vendor", "torch", "inductor"];
const SLOTS = 12;

function providerSlot(name) {
  const others = providers.filter((other) => !OWN_SLOTS.includes(other));
  return OWN_SLOTS.includes(name) ? OWN_SLOTS.indexOf(name) : OWN_SLOTS.length + (others.indexOf(name) % (SLOTS - OWN_SLOTS.length));
}

const providerLabel = (name) => h("span.provider", { "data-slot": providerSlot(name) }, name);

const link = (changes, ...content) => h("a", { href: linkTo(changes) }, ...content);
const evidenceLink = (row, ...content) => h("a", { href: linkTo({ row: row.id }), "data-evidence": "" }, ...content);

// On a phone each line becomes a card, in which all cells but these carry their column's title.
const SELF_EVIDENT = ["#", "Device", "Run", "Model", "Workload", "M×N×K", "Layer", "Provider", "Status"];

/** Columns are {title, cell, numeric}. A `title` may be an element. */
function table(columns, items) {
  const classOf = (column) => (column.numeric ? "number" : null);
  const heading = (c) => h("th", { scope: "col", class: classOf(c), "aria-sort": c.order }, c.title);
  const labels = columns.map(({ title }) => title.textContent ?? title).map((text) => !SELF_EVIDENT.includes(text) && text);
  const line = (item) => h("tr", null, columns.map((c, index) => h("td", { class: classOf(c), "data-label": labels[index] }, c.cell(item))));
  return h("div.scroll", { tabindex: 0 },
    h("table", null, h("thead", null, h("tr", null, columns.map(heading))), h("tbody", null, items.map(line))));
}

const PAGE_LINES = 100;
const linesShown = new Map(); // so that Back finds a table as long as it was

/** Draws long tables a page at a time, which keeps the page quick with any number of rows. */
function pagedTable(columns, items) {
  const holder = h("div");
  const key = keyOf(linkTo({}), items.length);
  const show = (count) => {
    linesShown.set(key, count);
    const more = count < items.length && h("button.more", { type: "button", click: () => {
      show(count * 3);
      (holder.querySelector("button.more") ?? holder.firstChild).focus({ preventScroll: true });
    } }, `Show more (${count} of ${items.length})`);
    holder.replaceChildren(table(columns, items.slice(0, count)), more || "");
  };
  show(linesShown.get(key) ?? PAGE_LINES);
  return holder;
}
