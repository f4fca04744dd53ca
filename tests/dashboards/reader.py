"""Uses a dashboard as a person would. Any request, console error or alert is a fault."""

import csv
import io
from urllib.parse import urlencode

VIEWS = ("overview", "workload", "devices", "portability", "history", "rows")
_SETTLE = """async (selector) => {
    const isDone = () => document.getElementById('view').dataset.drawn === location.hash
        && !(selector && document.querySelector(selector));
    for (let tries = 0; !isDone(); tries++) {
        if (tries > 6000) throw new Error('the page was never drawn');
        await new Promise((resolve) => setTimeout(resolve, 10));
    }
    return document.documentElement.scrollWidth - innerWidth;
}"""


class Reader:
    def __init__(self, page):
        self.page, self._faults = page, []
        fault, own = self._faults.append, ("file:", "blob:")  # a blob is in the page's memory
        page.on("request", lambda sent: sent.url.startswith(own) or fault(sent.url))
        page.on("console", lambda line: line.type == "error" and fault(line.text))
        page.on("pageerror", fault)
        page.on("dialog", lambda alert: (fault(alert.message), alert.dismiss()))

    def raise_faults(self):
        faults, self._faults[:] = list(self._faults), []
        assert not faults

    def load(self, path):
        self.page.goto(path.as_uri())
        return self.settle()

    def settle(self, plots=False):
        overflow = self.page.evaluate(_SETTLE, ".plot:empty" if plots else "")
        assert overflow <= 0, "the page scrolls sideways"
        return self

    def open(self, **state):
        self.page.evaluate("hash => { location.hash = hash; }", urlencode(state, doseq=True) or "-")
        return self.settle()

    def click(self, selector):
        self.page.locator(selector).first.click()
        return self.settle()

    def choose(self, name, value):
        self.page.select_option(f"#filter-{name}", value)
        return self.settle()

    def text(self, selector="#view"):
        return " ".join(self.texts(selector))

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.page.locator(selector).all_inner_texts()]

    def column(self, title, within="#view"):
        return self.texts(f'{within} td[data-label="{title}"]')

    def on_screen(self, selector):
        """For each match, whether all of it can be seen without scrolling."""
        return self.page.locator(selector).evaluate_all("""all => all.map((element) => {
            const { top, left, bottom, right } = element.getBoundingClientRect();
            return top >= 0 && left >= 0 && bottom <= innerHeight && right <= innerWidth;
        })""")

    def plotted(self, title):
        """Each series' values in a figure."""
        self.settle(plots=True)
        traces = self.page.get_by_role("img", name=title).evaluate("plot => plot.data")
        named = (trace for trace in traces if "yaxis" not in trace and "name" in trace)
        return {trace["name"]: [y for y in trace["y"] if y is not None] for trace in named}

    def hover_first_point(self):
        """Moves the mouse onto it, through the layer that Plotly lays over its points."""
        self.settle(plots=True)
        point = self.page.locator(".plot .xy .point").first
        point.scroll_into_view_if_needed()
        box = point.bounding_box()
        self.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        return self.page.locator(".hovertext").text_content()

    def download(self):
        with self.page.expect_download() as download:
            self.page.click("#download")
        return csv_values(download.value.path().read_text("utf-8"))


def csv_values(text):
    """Python writes 1.0 where JavaScript writes 1."""

    def value(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [[value(cell) for cell in line] for line in csv.reader(io.StringIO(text))]
