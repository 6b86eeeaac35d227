"""The status page in Chromium, and what a page of another origin can do to a server.

Most pages are taken once from a server in this process, and shown at both widths. Set
SCREENSHOTS to a folder to keep a picture of each.
"""

import contextlib
import dataclasses
import datetime
import functools
import http.server
import json
import os
import re
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import jbels
from experiments.servers import Client, jbels_serve
from jbels.serve.status import SnapshotStatus
from tests.serve.local import serving

pytestmark = pytest.mark.slow
SCRIPT = "<script>document.title = 'ran'</script>"
WIDTHS = 360, 1280
# Returns what is wrong with the layout.
FAULTS = """() => {
  const lines = e => {
    const range = document.createRange();
    range.selectNodeContents(e);
    return new Set([...range.getClientRects()].map(r => Math.round(r.bottom))).size;
  };
  const all = s => [...document.querySelectorAll(s)];
  const box = e => e.getBoundingClientRect();
  const touch = (a, b) =>
    a.left < b.right + 4 && b.left < a.right + 4 && a.top < b.bottom && b.top < a.bottom;
  const told = (why, selector, test) => all(selector).filter(test).map(e => why + e.textContent);
  return [
    ...told("too wide: ", "html, section, dl > div, dd", e => e.scrollWidth > e.clientWidth),
    ...told("broken: ", "td:not(.text), dt + dd", e => lines(e) > 1),
    ...told("squeezed: ", "td.text", e => box(e).width < 80),
    ...told("outside: ", "text", e => box(e).left < box(e.closest("section")).left),
    ...told("covered: ", "text", e => all("text").some(o => o != e && touch(box(e), box(o)))),
  ];
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or name it in CHROMIUM"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path) as browser,
    ):
        yield browser


@pytest.fixture(scope="module")
def tabs(browser):
    return [browser.new_page(viewport={"width": width, "height": 700}) for width in WIDTHS]


@pytest.fixture
def shown(tabs, request):
    """Yield a server's present page at each width, held still, once its layout is checked."""

    def show(server):
        html = re.sub('<meta http-equiv="refresh".*', "", server.get("/").text)
        for width, tab in zip(WIDTHS, tabs, strict=True):
            tab.set_content(html)
            if folder := os.environ.get("SCREENSHOTS"):
                tab.screenshot(
                    path=Path(folder, f"{request.node.name}-{width}.png"), full_page=True
                )
            assert tab.evaluate(FAULTS) == []
            yield tab

    return show


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with (
        jbels_serve(folder := tmp_path_factory.mktemp("server") / "shop") as (_, port),
        contextlib.closing(Client(port)) as client,
    ):
        yield f"http://127.0.0.1:{port}/", client, folder


def post(server, route, items):
    for start in range(0, len(items), 1000):
        answers = server.post(route, items[start : start + 1000]).json()
        assert [answer for answer in answers if "error" in answer] == []


def learn(server, columns, labels):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    post(server, "/learn", [{"features": x, "label": y} for x, y in zip(rows, labels, strict=True)])


def curve(page, section):
    """Return the points of a chart's first line, in percent from the top left."""
    points = page.get_attribute(f"#{section} polyline.line1", "points").split()
    return np.array([point.split(",") for point in points], float).T


def axis_end(page):
    last = page.locator('#score text[y="100%"]').last.text_content()
    return float(last.replace(",", "").replace("k", "e3"))


def test_a_live_page_reloads_even_after_a_click_on_the_checkpoint(browser, real):
    (url, client, folder), loaded = real, set()
    rows = [{"<b>amount": i % 10, "shop": "abc"[i % 3]} for i in range(600)]
    client.json(
        "learn", [{"features": x, "label": SCRIPT * (x["<b>amount"] > 6) or "ok"} for x in rows]
    )
    token = {"username": "", "password": (folder / "token").read_text().strip()}
    with browser.new_context(http_credentials=token) as context:
        pages = [context.new_page() for _ in WIDTHS]
        for page, width in zip(pages, WIDTHS, strict=True):
            page.set_viewport_size({"width": width, "height": 700})
            page.on("request", lambda request: loaded.add(request.url))
            page.goto(url)
            with context.expect_event("response", lambda r: r.ok and r.url == url + "model"):
                page.click("text=Checkpoint >> nth=-1")
        client.json("predict", [{"features": x} for x in rows[:7]])
        for page, width in zip(pages, WIDTHS, strict=True):
            # Once it shows the last request, and the columns that are weighed in the background, it
            # is held still.
            page.wait_for_selector("body:has(#waiting:text-is('7')) #columns table", timeout=60_000)
            page.evaluate("window.stop()")
            assert [page.inner_text(f"#{name}") for name in ("rows", "labelled")] == ["607", "600"]
            assert page.inner_text("#columns td") == "<b>amount"
            assert SCRIPT in page.inner_text("#classes")
            assert page.title() == "shop · jbels"
            assert page.locator("#score polyline").first.bounding_box()["width"] > width / 2.5
            assert page.evaluate(FAULTS) == []
    assert loaded <= {url, url + "model"}


def test_another_origin_can_neither_post_nor_read(browser, real, tmp_path):
    url, client, _ = real
    before = client.json("report")["rows"]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other,
        browser.new_page() as page,
    ):
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        fetch = "([url, options]) => fetch(url, options).then(r => r.text(), () => 'blocked')"
        body = {"method": "POST", "body": '{"features": {"shop": "a"}, "label": "ok"}'}
        for options in {"mode": "no-cors"}, {"headers": {"content-type": "application/json"}}:
            assert page.evaluate(fetch, [url + "learn", body | options]) in ("", "blocked")
        assert page.evaluate(fetch, [url + "report", {}]) == "blocked"
        other.shutdown()
    assert client.json("report")["rows"] == before


def test_a_regression_fleet_with_long_keys_and_large_errors(shown, tmp_path):
    rng, n = np.random.default_rng(0), 3100
    keys = [f"warehouse-eu-central-{i % 11:04d}" for i in range(n)]
    keys[::50] = ["the-smallest-and-worst"] * len(keys[::50])
    is_worst, price = np.char.startswith(keys, "the"), rng.normal(size=n)
    sales = 1e6 + 2e5 * price + rng.normal(size=n) * np.where(is_worst, 3e6, 1e4)
    moved = rng.normal(size=n) + 1e5 * (np.arange(n) > 2000)
    columns = {"site": keys, "price": price, "shipping_cost_per_pallet_in_cents": moved}
    with serving(tmp_path, task="regression", group="site") as server:
        learn(server, columns, sales)
        mae = server.get("/report").json()["mae"]
        for page in shown(server):
            assert f"Mean absolute error\n{mae:,.0f}\n" in page.inner_text("dl")
            assert "shipping_cost_per_pallet_in_cents" in page.inner_text("#shifts")
            assert page.inner_text("#worst-members td") == "the-smallest-and-worst"
            assert "worst" not in page.inner_text("#busiest-members")


def test_a_fleets_drift_names_its_member(shown, tmp_path):
    rng, n = np.random.default_rng(0), 4500
    shop, x = np.array(["north", "south", "east"])[np.arange(n) % 3], rng.normal(size=n)
    y = (x > 0) != ((shop == "south") & (np.arange(n) > 3000))
    with serving(tmp_path, group="shop") as server:
        learn(server, {"shop": shop, "x": x}, y.tolist())
        for page in shown(server):
            found = re.findall(r"event ([\d,]+), in “(\w+)”", page.inner_text("#drifts"))
            assert "south" in [member for _, member in found]
            assert all(shop[int(event.replace(",", "")) - 1] == key for event, key in found)
            assert page.inner_text("#worst-members td") == "south"


def test_a_dip_stays_at_its_events_when_labels_come_shuffled(shown, tmp_path):
    rng, day = np.random.default_rng(0), 2000
    x = rng.normal(size=3 * day)
    # The concept turns as the third day begins, so all of that day's answers are wrong.
    y = ((x > 0) != (np.arange(len(x)) >= 2 * day)).tolist()
    with serving(tmp_path) as server:
        for ids in np.arange(len(x)).reshape(-1, day).tolist():
            post(server, "/predict", [{"id": i, "features": {"x": x[i]}} for i in ids])
            post(
                server, "/label", [{"id": i, "label": y[i]} for i in rng.permutation(ids).tolist()]
            )
        for page in shown(server):
            across, down = curve(page, "score")
            dip = across[down > 50] / 100 * axis_end(page)
            assert [dip.min(), dip.max()] == pytest.approx([2 * day, 3 * day], abs=100)
            marks = [mark.get_attribute("x1") for mark in page.locator("#score line.drift").all()]
            events = [float(mark[:-1]) / 100 * axis_end(page) for mark in marks]
            assert any(dip.min() <= event <= dip.max() for event in events)


def test_a_rare_class_is_named_and_charted_by_its_ranking(shown, tmp_path):
    x = np.random.default_rng(0).normal(size=5000)
    with serving(tmp_path) as server:
        learn(server, {"x": x[:1000]}, np.where(x[:1000] > 1.9, "fraud", "ok"))
        assert "once 50 events of that class" in server.get("/").text
        learn(server, {"x": x[1000:]}, np.where(x[1000:] > 1.9, "fraud", "ok"))
        for page in shown(server):
            assert page.inner_text("#score h2") == "Average precision for “fraud” over time"
            assert "“fraud”" in page.inner_text("header")
            assert curve(page, "score")[1][-1] < 20


def test_one_wild_label_does_not_flatten_the_chart(shown, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    y = 3 * x + noise * np.linspace(0.5, 3, len(x))
    y[1200] = 1e11
    with serving(tmp_path, task="regression") as server:
        learn(server, {"x": x}, y)
        for page in shown(server):
            across, down = curve(page, "score")
            # The rise of the noise shows, beside the wild label.
            assert down[across < 25][-1] - down[-1] > 10
            assert re.search(r"Latest error\n2\.\d+\n", page.inner_text("dl"))
            assert "cut off at the top" in page.inner_text("#score")


def trained(target="kind", **options):
    n = 300
    table = {
        "at": np.datetime64("2025-03-01T00:00") + np.arange(n).astype("m8[h]"),
        "step": 1_700_000_000 + 60 * np.arange(n),
        "site": [7, 8, 9] * (n // 3),
        "país": ["España", "México"] * (n // 2),
        "w": [1.0, 2.0] * (n // 2),
        "load": np.linspace(5, 9, n),
        "kind": [True, False, False] * (n // 3),
    }
    return jbels.evaluate(jbels.KalmanBELS(), table, target=target, **options).model


@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"group": "site", "time": "at", "expire": "30d", "classes": [0, 1]},
        lambda: {"task": "regression", "time": "step", "expire": 50, "weight": "w"},
        lambda: {"config": trained(group="site", time="at", weight="w")},
        lambda: {"config": trained(["load", "w"], task="regression", time="step"), "expire": "1h"},
    ],
    ids=["new", "group", "regression", "from-fleet", "from-two-targets"],
)
def test_the_example_of_an_empty_page_is_taken(shown, tmp_path, options):
    with serving(tmp_path, **options()) as server:
        server.post("/label", {"id": "T0", "label": 1})
        for page in shown(server):
            assert "404 id: no row with the id 'T0'" in page.inner_text("#refusals")
            routes, bodies = (page.locator(f"#example {tag}") for tag in ("code", "pre"))
            examples = [*zip(routes.all_inner_texts(), bodies.all_inner_texts(), strict=True)]
        answers = [server.post(route.split()[1], json.loads(body)) for route, body in examples]
        assert [answer.status_code for answer in answers] == [200, 200]
        report = server.get("/report").json()
        assert (report["labelled_rows"], report["unknown_values"], report["unknown_keys"]) == (
            1,
            0,
            0,
        )


def test_retries_are_no_traffic_and_refusals_have_causes(shown, tmp_path):
    events = [{"id": i, "features": {"x": i / 7}} for i in range(50)]
    with serving(tmp_path) as server:
        for _ in range(3):
            post(server, "/predict", events)
            post(server, "/label", [{"id": i, "label": i % 2} for i in range(20)])
        server.post("/label", [{"id": f"<b>gone-{i}", "label": 1} for i in range(7)])
        server.post("/predict", [{"features": {"x": text}} for text in ("12x", "1.2.3")])
        server.post("/predict", content=b"{")
        server.post("/predict", events, headers={"via": "proxy"})
        server.post("/predicts", events)
        for page in shown(server):
            assert "50 events, 20 labels and 12 refused" in page.inner_text("#traffic")
            assert "Retries are not counted: there were 140" in page.inner_text("#traffic")
            rows = page.locator("#refusals tr:has(td)").all_inner_texts()
            found = [(row.split()[0], row.split()[-1]) for row in rows]
            assert found == [("404", "7"), ("422", "2"), ("400", "1"), ("401", "1"), ("404", "1")]
            assert "'<b>gone-6'" in rows[0]


def test_after_a_restart_the_past_is_not_made_up(shown, tmp_path):
    with serving(tmp_path) as server:
        learn(server, {"x": range(30)}, [0, 1] * 15)
    os.utime(tmp_path / "checkpoint.npz", (then := time.time() - 5 * 3600, then))
    with serving(tmp_path) as server:
        for page in shown(server):
            assert page.inner_text("#saved") == "Last checkpoint 5 h ago."
            assert curve(page, "traffic")[0].min() >= 80
            assert "since the server started" in page.inner_text("#traffic")
            now = datetime.datetime.fromisoformat(page.inner_text("#now").replace(" UTC", "Z"))
            assert server.checkpointer.saved_at + 5 * 3600 - 1 <= now.timestamp() <= time.time()


def test_versions_corrections_and_a_rollback(shown, tmp_path, monkeypatch):
    with serving(tmp_path) as server:
        learn(server, {"x": range(30)}, [0, 1] * 15)
        scores = {"recent_accuracy": 0.9312}
        status = dataclasses.replace(
            server.checkpointer.status(),
            version=123_456_789,
            corrections=12,
            pending_corrections=3,
            rebuild_fault="the disk is full",
            retained_since=1.75e9,
            retention_notice="--retain is too small",
            snapshots=[
                SnapshotStatus(0, 1.75e9, 0, 0, {}, 1, ""),
                SnapshotStatus(123_000_000, 1.75e9 + 3600, 9_876_543, 5, scores, 1, ""),
            ],
            rollbacks=[{"version": 123_456_000, "to": 123_000_000, "time": 1.75e9 + 7200}],
        )
        monkeypatch.setattr(server.checkpointer, "status", lambda: status)
        assert "jbels_pending_corrections 3" in server.get("/metrics").text
        for page in shown(server):
            for text in (
                "Version 123456789",
                "12 learned, 3 pending",
                "since 2025-06-15 15:06:40 UTC can be corrected",
                "123456000 went back to 123000000",
                "Version 123000000 2025-06-15 16:06 9,876,543 93.1%",
            ):
                assert text in " ".join(page.inner_text("#versions").split())
            assert "the disk is full" in page.inner_text("[role=alert]")
            assert "--retain is too small" in page.inner_text("#notices")
