// Draws the view that the URL names, whenever the URL changes.

const VIEWS = new Map([
  ["overview", ["Overview", overviewView]],
  ["workload", ["Workloads", workloadView]],
  ["devices", ["Devices", devicesView]],
  ["portability", ["Portability", portabilityView]],
  ["history", ["History", historyView]],
  ["rows", ["Table", rowsView]],
]);
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let drawnState = null;

function applyTheme() {
  const theme = chosen("theme", ["light", "dark"], prefersDark.matches ? "dark" : "light");
  const other = theme === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = other === "dark" ? "Dark theme" : "Light theme";
  byId("theme").onclick = () => go({ theme: other });
}

/** Another device's or run's figures could be taken for those asked for, so none are shown. */
function deadLink() {
  const known = { device: devices, run: [...runs.keys(), "all"] };
  const name = Object.keys(known).find((key) => state.get(key) && !known[key].includes(state.get(key)));
  return name && section(`This page has no ${name} “${state.get(name)}”`,
    h("p.causes", null, devices.length > 0 && "It has results from", devices.map((device) => link({ device, run: "", method: "" }, device))),
    h("p", null, link({ view: FIRST_VIEW, device: "", run: "" }, "Go to the overview")));
}

function viewContent(name) {
  const hasContent = data.providers.length || (data.compiled.length && ["overview", "portability"].includes(name));
  return deadLink() || (hasContent ? VIEWS.get(name)[1]() : data.advice.length ? adviceSections() : empty("These runs hold no results."));
}

/** `top` is where the page was when the reader last left this entry of the browser's history. */
async function drawView(top) {
  const name = chosen("view", [...VIEWS.keys()], FIRST_VIEW);
  const view = byId("view");
  applyTheme();
  const content = await viewContent(name);
  const isSameView = view.dataset.view === name;
  const [focused, wasAt] = [document.activeElement.id, scrollY];
  const sideways = [...view.querySelectorAll(".scroll")].map((holder) => holder.scrollLeft);
  eraseFigures(view);
  byId("views").replaceChildren(...[...VIEWS].map(([each, [title]]) =>
    h("a", { id: `view-${each}`, href: linkTo({ view: each }), "aria-current": each === name && "page" }, title)));
  view.replaceChildren(h("div", null, unique(misses).map((miss) => h("p.notice", { role: "status" }, miss)), content));
  view.dataset.view = name;
  drawFigures();
  if (isSameView) view.querySelectorAll(".scroll").forEach((holder, index) => (holder.scrollLeft = sideways[index] ?? 0));
  revealNight();
  scrollTo(0, top ?? (isSameView ? wasAt : 0));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

async function draw(hash, top) {
  // The view's links must not carry the open row along, and opening one must not redraw the view.
  state = new URLSearchParams(hash.slice(1));
  const id = state.get("row");
  state.delete("row");
  const [row, cell] = id ? [await findRow(id), compiledCells.get(id)] : [];
  misses = id && !row && !cell ? ["The row that this link names is not on this page."] : [];
  const wanted = keyOf(linkTo({}), misses);
  if (drawnState !== wanted) await drawView(top);
  drawnState = wanted;
  showEvidence(...(row ? rowEvidence(row) : cell ? compiledEvidence(cell) : []));
  byId("view").dataset.drawn = hash;
}

// The browser would restore the scroll position before the view is there to scroll.
history.scrollRestoration = "manual";
const scrollTops = new Map();
let entry = null;
let drawing = Promise.resolve();

/** Drawing waits for data, so the draws queue. */
function navigate() {
  scrollTops.set(entry, scrollY);
  entry = history.state?.entry ?? Math.random();
  history.replaceState({ ...history.state, entry }, "");
  const [hash, top] = [location.hash, scrollTops.get(entry)];
  drawing = drawing.then(() => draw(hash, top)).catch(reportError);
}

/** All of a dialog's rows share one entry of the history, which closing it takes back. */
function openEvidence(id) {
  const url = linkTo({ row: id });
  if (byId("evidence").open) history.replaceState(history.state, "", url);
  else history.pushState({ isOverView: true }, "", url);
  navigate();
}

function leaveEvidence() {
  if (history.state?.isOverView) return history.back();
  history.replaceState(history.state, "", linkTo({}));
  navigate();
}

addEventListener("hashchange", navigate);
addEventListener("click", (event) => {
  const anchor = event.target.closest("a[data-evidence]");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  openEvidence(new URLSearchParams(anchor.hash.slice(1)).get("row"));
});
prefersDark.addEventListener("change", () => {
  drawnState = null;
  navigate();
});
byId("evidence").addEventListener("close", ({ target }) => !target.open && /[#&]row=/.test(location.hash) && leaveEvidence());
byId("evidence").addEventListener("click", ({ target, currentTarget }) => target === currentTarget && target.close());
navigate();
