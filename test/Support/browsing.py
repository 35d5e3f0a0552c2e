"""Headless Chromium, on a folder that the example's server serves."""

import contextlib
import functools
import runpy
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import sync_playwright

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "web"


@contextlib.contextmanager
def open_page(folder, is_isolated=True, path=""):
    """The page's uncaught errors fail the test."""
    base = (
        runpy.run_path(str(EXAMPLE / "serve.py"))["Isolating"]
        if is_isolated
        else SimpleHTTPRequestHandler
    )
    quiet = type("Quiet", (base,), {"log_message": lambda *_: None})
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(quiet, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, errors = browser.new_page(), []
        page.set_default_timeout(300_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"http://127.0.0.1:{server.server_port}/{path}")
        yield page
        browser.close()
    server.shutdown()
    assert not errors, errors
