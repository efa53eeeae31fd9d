"""Take the README's picture of a report: python docs/screenshot.py STUDY/report.html docs/report.png

It needs Playwright, and Chromium on PATH.
"""

import argparse
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

OFFLINE = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    if (program := find_chromium()) is None:
        raise SystemExit("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--keep", default="chunks", help="sections to show under the first screen, as a,b")
    parser.add_argument("--width", type=int, default=1160)
    parser.add_argument("--dark", action="store_true")
    given = parser.parse_args()
    kept = "".join(f":not(#on-{name})" for name in given.keep.split(","))
    with chromium() as browser:
        page = browser.new_page(
            viewport={"width": given.width, "height": 400},
            device_scale_factor=1.5,
            color_scheme="dark" if given.dark else "light",
        )
        page.goto(given.report.resolve().as_uri())
        hidden = f"nav, footer, .use, .table, .topic{kept}"
        page.add_style_tag(content=f"{hidden} {{ display: none }} #top {{ padding-bottom: 32px }}")
        page.screenshot(path=given.picture, full_page=True)


if __name__ == "__main__":
    main()
