// Draws the view that the URL names, whenever the URL changes.

const VIEWS = new Map([
  ["overview", ["Overview", overviewView]],
  ["workload", ["Workloads", workloadView]],
  ["portability", ["Portability", portabilityView]],
  ["history", ["History", historyView]],
  ["rows", ["Table", rowsView]],
]);
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const byId = (id) => document.getElementById(id);
let drawnState = null;

function applyTheme() {
  const theme = chosen("theme", ["light", "dark"], prefersDark.matches ? "dark" : "light");
  const other = theme === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = other === "dark" ? "Dark theme" : "Light theme";
  byId("theme").onclick = () => go({ theme: other });
}

function drawView() {
  const name = chosen("view", [...VIEWS.keys()], FIRST_VIEW);
  const isSameView = byId("view").dataset.view === name;
  const [focused, top] = [document.activeElement.id, scrollY];
  const sideways = [...document.querySelectorAll("#view .scroll")].map((holder) => holder.scrollLeft);
  applyTheme();
  eraseFigures(byId("view"));
  byId("views").replaceChildren(...[...VIEWS].map(([view, [title]]) =>
    h("a", { id: `view-${view}`, href: linkTo({ view }), "aria-current": view === name && "page" }, title)));
  const filters = [];
  const content = allRows.length || name === "portability"
    ? VIEWS.get(name)[1](filters)
    : h("p.empty", null, "These runs hold no results.");
  byId("filters").replaceChildren(...filters.filter(Boolean));
  byId("view").replaceChildren(h("div", null, content));
  byId("view").dataset.view = name;
  drawFigures();
  if (isSameView) document.querySelectorAll("#view .scroll").forEach((holder, index) => (holder.scrollLeft = sideways[index] ?? 0));
  scrollTo(0, isSameView ? top : 0);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function draw() {
  // The view's links must not carry the open row along, and opening one must not redraw the view.
  const wanted = new URLSearchParams(location.hash.slice(1));
  state = new URLSearchParams(wanted);
  state.delete("row");
  if (drawnState !== linkTo({})) drawView();
  drawnState = linkTo({});
  const [row, cell] = [rowsById, compiledCells].map((byKey) => byKey.get(wanted.get("row")));
  showEvidence(...(row ? rowEvidence(row) : cell ? compiledEvidence(cell) : []));
}

addEventListener("hashchange", draw);
prefersDark.addEventListener("change", () => {
  drawnState = null;
  draw();
});
byId("evidence").addEventListener("close", ({ target }) => !target.open && /[#&]row=/.test(location.hash) && go({}));
byId("evidence").addEventListener("click", ({ target, currentTarget }) => target === currentTarget && target.close());
draw();
