"""The time from a slider's move to the finished redraw, on each closed-form page of the explorer.

python benchmarks/explorer.py    (needs Playwright, psutil, and chromium on the PATH)
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests/explorer"))
from browser import _QUIET
from driver import Visitor, running

PAGES = ["mean", "certainty", "coin", "prediction", "regression", "pooling", "calibration"]
MOVES, TARGET_MS = 30, 50
# Bokeh has no event for a finished paint, so each chart's painting is wrapped to note its end.
WATCH = """() => {
  const charts = [...Bokeh.index].filter((view) => view.model.name?.startsWith("chart"));
  window.painted = charts.map(() => 0);
  charts.forEach((view, k) => {
    const paint = view._actual_paint.bind(view);
    view._actual_paint = () => { paint(); painted[k] = performance.now(); };
  });
}"""
# A move lasts until the last paint that it causes, in any chart.
MOVE = """async (count) => {
  const slider = document.querySelector("[type=range]"), start = Number(slider.value), times = [];
  for (let k = 0; k < count; k++) {
    const begun = performance.now();
    slider.value = start + 1 + k % 5;
    slider.dispatchEvent(new Event("input", {bubbles: true}));
    do {
      await new Promise((go) => setTimeout(go, 50));
      const problem = document.getElementById("problem").textContent;
      if (problem) throw Error(problem);
    } while (Math.min(...painted) < begun || performance.now() - Math.max(...painted) < 50);
    times.push(Math.max(...painted) - begun);
  }
  return times;
}"""


def processor_ms(processes):
    return 1000 * sum(sum(process.cpu_times()[:2]) for process in processes)


def main():
    with running() as address:
        server = psutil.Process().children()
        with sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
            visitor = Visitor(browser.new_page(viewport={"width": 1280, "height": 800}), address)
            print(f"Load {psutil.getloadavg()[0]:.1f} on {psutil.cpu_count()} cores; times in ms")
            print("page          median    90%   processor: server  browser")
            medians = []
            for path in sys.argv[1:] or PAGES:
                visitor.open(path)
                visitor.page.evaluate(WATCH)
                visitor.page.evaluate(MOVE, 5)
                chromium = [p for p in psutil.Process().children(True) if "chrom" in p.name()]
                before = np.array([processor_ms(server), processor_ms(chromium)])
                times = visitor.page.evaluate(MOVE, MOVES)
                used = ([processor_ms(server), processor_ms(chromium)] - before) / MOVES
                median, slow = np.quantile(times, [0.5, 0.9])
                medians.append(median)
                print(f"{path:12} {median:7.0f} {slow:6.0f} {used[0]:19.0f} {used[1]:8.0f}")
            browser.close()
    return int(max(medians) >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
