"""Starts the explorer as a user would, and works its pages through Playwright."""

import signal
import subprocess
import sys
from contextlib import contextmanager

_COMMAND = "import sys, posteriori.cli; sys.exit(posteriori.cli.main())"
_PIXEL = """([x, y]) => {
  const {frame, el} = Bokeh.index.find_one(Bokeh.documents[0].get_model_by_name("chart0"));
  el.scrollIntoView({block: "nearest"});
  const box = el.getBoundingClientRect();
  return [box.left + frame.x_scale.compute(x), box.top + frame.y_scale.compute(y)];
}"""
# Lets a test drop the page's connection.
_KEEP_SOCKET = """window.WebSocket = class extends WebSocket {
  constructor(address) { super(address); window.socket = this; }
}"""


@contextmanager
def running(port=0):
    """The address of an explorer, which must end quietly at Ctrl+C."""
    command = [sys.executable, "-c", _COMMAND, "explore", "--no-browser", "--port", str(port)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield next(word for word in process.stdout.readline().split() if "://" in word)
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=30)[1]
            errors = [line for line in said.splitlines() if "once after installing" not in line]
            assert (errors, process.returncode) == ([], 0), said
        finally:
            process.kill()


class Visitor:
    """Each action returns once the page has answered. `faults` has errors and foreign requests."""

    def __init__(self, page, address):
        self.page, self.address, self.faults = page, address, []
        page.set_default_timeout(60_000)
        page.add_init_script(_KEEP_SOCKET)
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda m: m.type in ("error", "warning") and self.faults.append(m.text))
        page.on("request", lambda request: self._require_local(request.url))
        page.on("websocket", lambda socket: self._require_local("http" + socket.url[2:]))

    def _require_local(self, url):
        if not url.startswith((self.address, "data:")):
            self.faults.append(url)

    def settle(self):
        self.page.wait_for_function("document.querySelector('main').ariaBusy === 'false'")

    def reload(self):
        self.page.reload()
        self.settle()

    def until(self, text):
        self.page.locator("main").get_by_text(text).locator("visible=true").first.wait_for()

    def open(self, path):
        self.page.goto(self.address + path)
        self.settle()

    def control(self, label):
        return self.page.get_by_label(label, exact=True)

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()
        self.settle()

    def press_and_answer(self, label, accept):
        """Press a button that asks first, and return its question."""
        asked = []

        def answer(dialog):
            asked.append(dialog.message)
            dialog.accept() if accept else dialog.dismiss()

        self.page.once("dialog", answer)
        self.press(label)
        return asked[0]

    def fit(self):
        self.press("Fit")
        self.page.locator("#progress").wait_for(state="hidden")

    def upload(self, path):
        self.control("Table").set_input_files(path)
        self.page.locator(".upload span", has_text=path.name).wait_for()
        self.settle()

    def choose(self, label, option):
        self.control(label).select_option(option)
        self.settle()

    def download(self, label, folder):
        with self.page.expect_download() as started:
            self.page.get_by_role("link", name=label).click()
        started.value.save_as(path := folder / started.value.suggested_filename)
        return path

    def table(self, place=0):
        """Each row's cells by heading, by the text of its first."""
        rows = self.page.locator("#tables table").nth(place).locator("tr")
        header, *rows = rows.evaluate_all(
            "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
        )
        return {row[0]: dict(zip(header, row, strict=True)) for row in rows}

    def ranges(self, chart):
        script = """name => ["x_range", "y_range"].map((side) => {
          const range = Bokeh.documents[0].get_model_by_name(name)[side];
          return [range.start, range.end];
        })"""
        return self.page.evaluate(script, f"chart{chart}")

    def type(self, label, text):
        self.control(label).fill(text)
        self.settle()

    def key(self, label, key):
        self.control(label).press(key)
        self.settle()

    def drag(self, label, share):
        """Drag a slider to a share of its length, and return the value that it then shows."""
        slider, mouse = self.control(label), self.page.mouse
        slider.hover()
        box, before = slider.bounding_box(), slider.input_value()
        mouse.down()
        mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2, steps=3)
        mouse.up()
        self.settle()
        assert slider.input_value() != before
        return float(slider.get_attribute("aria-valuetext").replace("−", "-"))

    def click_chart(self, x, y, button="left", shift=False):
        place = self.page.evaluate(_PIXEL, [x, y])
        if shift:
            self.page.keyboard.down("Shift")
        self.page.mouse.click(*place, button=button)
        if shift:
            self.page.keyboard.up("Shift")
        self.settle()

    def text(self, name):
        return self.page.locator(f"#{name}").text_content()

    def figures(self):
        cells = self.page.locator("#figures :is(dt, dd)").all_text_contents()
        return {k: v.replace("−", "-") for k, v in zip(cells[::2], cells[1::2], strict=True)}

    def drawn(self, mark):
        """The columns that Bokeh holds for a mark."""
        return self.page.evaluate("name => Bokeh.documents[0].get_model_by_name(name).data", mark)
