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


@contextmanager
def running():
    """The address of an explorer, which must end quietly at Ctrl+C."""
    command = [sys.executable, "-c", _COMMAND, "explore", "--no-browser"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield next(word for word in process.stdout.readline().split() if "://" in word)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=30)[1], process.returncode) == ("", 0)
        finally:
            process.kill()


class Visitor:
    """Each action returns once the page has answered. `faults` has errors and foreign requests."""

    def __init__(self, page, address):
        self.page, self.address, self.faults = page, address, []
        page.set_default_timeout(60_000)
        page.on("console", lambda m: m.type in ("error", "warning") and self.faults.append(m.text))
        page.on("request", lambda request: self._require_local(request.url))
        page.on("websocket", lambda socket: self._require_local("http" + socket.url[2:]))

    def _require_local(self, url):
        if not url.startswith((self.address, "data:")):
            self.faults.append(url)

    def settle(self):
        self.page.wait_for_function("document.querySelector('main').ariaBusy === 'false'")

    def open(self, path):
        self.page.goto(self.address + path)
        self.settle()

    def control(self, label):
        return self.page.get_by_label(label, exact=True)

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()
        self.settle()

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
