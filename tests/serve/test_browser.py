"""The status page in Chromium, and what a page of another origin can do to a server."""

import contextlib
import functools
import http.server
import os
import shutil
import threading

import pytest

from experiments.servers import Client, jbels_serve

pytestmark = pytest.mark.slow
SCRIPT = "<script>document.title = 'ran'</script>"


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or name it in CHROMIUM"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path) as browser,
    ):
        yield browser.new_page()


@pytest.fixture
def server(tmp_path):
    with (
        jbels_serve(tmp_path / "shop") as (_, port),
        contextlib.closing(Client(port)) as client,
    ):
        yield f"http://127.0.0.1:{port}/", client


def test_the_page_when_empty_and_when_busy(page, server):
    (url, client), loaded = server, set()
    page.on("request", lambda request: loaded.add(request.url))
    page.goto(url)
    assert "No events yet" in page.inner_text("main")

    rows = [{"<b>amount": i % 10, "shop": "abc"[i % 3]} for i in range(600)]
    client.json(
        "learn", [{"features": x, "label": SCRIPT * (x["<b>amount"] > 6) or "ok"} for x in rows]
    )
    client.json("predict", [{"features": x} for x in rows[:7]])
    # The page reloads itself, and a reload of ours could collide with its own. Once it shows the
    # last request and the columns, which are weighed in the background, it is held still.
    page.wait_for_selector("body:has(#waiting:text-is('7')) #columns table", timeout=180_000)
    page.evaluate("window.stop()")
    assert [page.inner_text(f"#{n}") for n in ("rows", "labelled", "waiting")] == [
        "607",
        "600",
        "7",
    ]
    assert page.inner_text("#columns td") == "<b>amount"
    assert SCRIPT in page.inner_text("#classes")
    assert page.title() == "shop · jbels"
    assert page.locator("#score polyline").first.bounding_box()["width"] > 500
    assert loaded == {url}

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_another_origin_can_neither_post_nor_read(page, server, tmp_path):
    url, client = server
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        fetch = "([url, options]) => fetch(url, options).then(r => r.text(), () => 'blocked')"
        post = {"method": "POST", "body": '{"features": {"a": 1}, "label": "x"}'}
        for options in {"mode": "no-cors"}, {"headers": {"content-type": "application/json"}}:
            assert page.evaluate(fetch, [url + "learn", post | options]) in ("", "blocked")
        assert page.evaluate(fetch, [url + "report", {}]) == "blocked"
        other.shutdown()
    assert client.json("report")["rows"] == 0
