"""Time the dashboard in Chromium, and print a Markdown table. docs/speed.md has the results.

    python -m benchmarks.dashboard

A time runs from the click until the page says that the server has sent all of it.
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from benchmarks import graphs
from benchmarks.processes import ROOT
from costmodel.ui.navigation import GROUPS
from scripts.serving import CHROMIUM_FLAGS, dashboard

PAGES = {
    "Graph": "L40S",
    "Roofline": "T4",
    "Operations": "V100 SXM2",
    "Layout": "RTX 3090",
    "Contractions": "L4",
    "Compare": "H100 PCIe",
    "Devices": "V100 PCIe",
    "Overview": "RTX 4090",
    "Serving": "H200 SXM",
    "Training": "H100 SXM",
}
"""Each with the device to change to."""
PLANS = ("Serving", "Training")
"""These pages are left out for the large graphs, which are no models to plan for."""
GRAPHS: dict[str, Callable[[], bytes]] = {
    "ResNet-50": lambda: graphs.sample("resnet50.pb"),
    "Llama-3.1-8B, configuration": (graphs.SAMPLES / "configs/llama-3.1-8b.json").read_bytes,
    "Llama-3-8B, `.pt2`": (ROOT / "tests/data/pytorch/llama3_8b.pt2").read_bytes,
    "100,000 nodes, ResNet-50 towers": lambda: graphs.resnets(100_000),
    "100,000 nodes, HLO, no two layers alike": lambda: graphs.hlo(100_000),
}
_WATCH = """() => {
  const app = document.querySelector("[data-testid=stApp]");
  const clock = (window.clock = { start: performance.now() });
  addEventListener("click", () => (clock.start = performance.now()), { capture: true, once: true });
  new MutationObserver((_, observer) => {
    if (app.dataset.testScriptState !== "notRunning") return;
    clock.seconds = (performance.now() - clock.start) / 1000;
    observer.disconnect();
  }).observe(app, { attributeFilter: ["data-test-script-state"] });
}"""


def timed(page: Page, action: Callable[[], object]) -> float:
    for _ in range(2):  # a background job's polls would stop the clock, and its bar may not be drawn yet
        expect(page.get_by_test_id("stProgress")).to_have_count(0)
        expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
        page.wait_for_timeout(1000)  # for the browser to finish drawing the page before
    page.evaluate(_WATCH)
    action()
    return float(page.wait_for_function("() => clock.seconds").json_value())


def visit(page: Page, title: str) -> float:
    header = page.get_by_test_id("stHeader")
    if group := next(group for group, titles in GROUPS.items() if title in titles):
        header.get_by_text(group, exact=True).locator("visible=true").click()
        return timed(page, page.get_by_test_id("stTopNavDropdownLink").filter(has_text=title).click)
    return timed(page, header.get_by_role("link", name=title).click)


def change_device(page: Page, name: str) -> float:
    field = page.get_by_role("combobox", name="Device", exact=True)
    field.click()
    field.fill(name)
    return timed(page, page.get_by_role("option", name=name).first.click)


def _spelled(seconds: float) -> str:
    """No page answers at once. If one seems to, a run that was already under way has stopped the clock."""
    return f"{seconds:.1f} s" if seconds >= 0.05 else "not timed"


def measure(page: Page, path: Path, *, is_large: bool) -> list[str]:
    """The time to open the file, then for each page the time to go there, and to change the device there."""
    visit(page, "Overview")
    start = time.perf_counter()
    page.locator("input[type=file]").first.set_input_files(path)
    expect(page.get_by_test_id("stMain")).to_contain_text(path.name)
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
    cells = [f"{time.perf_counter() - start:.1f} s"]
    for title, device in PAGES.items():
        is_timed = not (is_large and title in PLANS)
        cells.append(f"{_spelled(visit(page, title))}, {_spelled(change_device(page, device))}" if is_timed else "")
    return cells


def main() -> None:
    expect.set_options(timeout=300_000)
    with dashboard() as address, sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 1000})
        page.set_default_timeout(300_000)
        page.goto(address)
        expect(page.get_by_text("Peak memory:")).to_be_visible()
        for title in PAGES:  # the browser fetches its scripts, and the server imports its modules
            visit(page, title)
        columns = []
        for number, (name, make) in enumerate(GRAPHS.items()):
            path = Path(folder, f"graph-{number}")
            path.write_bytes(make())
            columns.append(measure(page, path, is_large="nodes" in name))
    print(f"| Going to the page, and changing the device on it | {' | '.join(GRAPHS)} |\n|---|{'---:|' * len(GRAPHS)}")
    for label, *cells in zip(("Opening the file", *PAGES), *columns, strict=True):
        print(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
