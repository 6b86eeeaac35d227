import asyncio
import contextlib
import json
import threading

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from prometheus_client.parser import text_string_to_metric_families

import jbels
from jbels.serve import app, guard, openapi, worker
from tests.live.feeds import feeds, joined_table, play, runs, same_states
from tests.serve.local import serving

ROW = {"shop": "north", "amount": 1.5}
SCRIPT = '<script>alert("x")</script>\n\\'
DOCUMENT = openapi.document(secured=False)
ROUTES = ["/predict", "/label", "/learn"]


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "served") as server:
        server.post("/learn", {"id": "done", "features": ROW, "label": "ok"})
        yield server


def test_it_answers_as_online_does(tmp_path):
    steps, live, answers = feeds(joined_table(60)), jbels.Online(time="ts"), []
    with serving(tmp_path / "served", time="ts") as server:
        for route, items in runs(steps):
            found = server.post(f"/{route}", items).json()
            answers += found if route == "predict" else []
        (tmp_path / "m.npz").write_bytes(server.get("/model", auth=("", server.token)).content)
        report = server.get("/report").json()
    names, versions = ("id", "prediction", "probabilities"), [a.pop("version") for a in answers]
    assert versions == sorted(versions) and versions[0] == 1 and report["version"] >= versions[-1]
    assert answers == [{name: vars(a)[name] for name in names} for a in play(live, steps)]
    assert (report["rows"], report["waiting"]) == (60, live.report().waiting)
    downloaded = jbels.Online(jbels.load_model(tmp_path / "m.npz"))
    assert same_states(downloaded.model, live.model)
    assert downloaded.report().waiting == report["waiting"] > 0


@pytest.mark.parametrize(
    ("path", "body", "status", "error"),
    [
        ("/predict", b"{", 400, "body: it is not JSON"),
        ("/predict", b"\xff", 400, "body: it is not JSON"),
        ("/predict", b"[" * 100_000, 400, "body: it is not JSON"),
        ("/predict", b" " * 4_000_001, 413, "body: it is longer than 4,000,000 bytes"),
        ("/predict", [{}] * 1001, 413, "body: it has 1,001 items"),
        ("/predict", 3, 422, "body: an item must be an object"),
        ("/predict", ROW, 422, "amount: /predict has no such field; it takes id, features"),
        ("/predict", {}, 422, "features: they are missing"),
        ("/predict", {"features": {"amount": [1]}}, 422, "features.amount: it must be a number"),
        ("/predict", b'{"features": {"amount": 1e999}}', 422, "features.amount: the number is too"),
        ("/predict", b'{"features": {"shop": "\\ud800"}}', 422, "is not valid Unicode"),
        ("/learn", {"features": ROW}, 422, "label: it is missing"),
        ("/label", {"label": "ok"}, 422, "id: it is missing"),
        ("/label", {"id": "T9", "label": "ok"}, 404, "id: no row with the id 'T9'"),
        ("/label", {"id": "done", "label": "new"}, 409, "label: 'new' contradicts"),
        ("/report", {}, 405, "there is no POST /report"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests(server, path, body, status, error):
    before = server.get("/report").json()
    response = server.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == response.json()["status"] == status
    assert error in response.json()["error"]
    assert server.get("/report").json() | {"version": 0} == before | {"version": 0}


def test_a_bad_item_harms_no_other(server):
    answers = server.post(
        "/predict", [{"features": ROW}, {"features": 1}, {"features": ROW}]
    ).json()
    assert [answer.get("status") for answer in answers] == [None, 422, None]
    ids = [answers[0]["id"], "unknown", answers[2]["id"], answers[0]["id"]]
    taken = server.post("/label", [{"id": id, "label": "ok"} for id in ids]).json()
    assert [answer["status"] for answer in taken] == [200, 404, 200, 200]
    assert server.get("/report").json()["labelled_rows"] == 3


@contextlib.contextmanager
def stuck(server):
    """Keep the model's thread busy."""
    began, done = threading.Event(), threading.Event()
    job = server.portal.start_task_soon(
        server.worker.between_requests, lambda: (began.set(), done.wait())
    )
    began.wait()
    try:
        yield
    finally:
        done.set()
        job.result()


def until(server, condition):
    async def wait():
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.001)

    server.portal.call(wait)


def post_soon(server, **options):
    return server.portal.start_task_soon(lambda: server.client.post("/predict", **options))


def samples(server):
    families = text_string_to_metric_families(server.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_requests_that_come_together_share_a_call_and_too_many_get_429(server, monkeypatch):
    monkeypatch.setattr(worker, "MAX_QUEUED_ITEMS", 20)
    with stuck(server):
        before = server.worker.batches
        posts = [post_soon(server, json={"features": ROW}) for _ in range(20)]
        until(server, lambda: server.worker.queued_items == 20)
        assert server.post("/predict", {"features": ROW}).status_code == 429
    assert [post.result().status_code for post in posts] == [200] * 20
    assert server.worker.batches == before + 1
    assert server.post("/predict", {"features": ROW}).status_code == 200


def test_a_stuck_model_is_told_and_holds_up_neither_the_metrics_nor_the_page(server, monkeypatch):
    assert samples(server)["jbels_rows_total",] == 1
    monkeypatch.setattr(worker, "READING_SECONDS", 0.01)
    with stuck(server):
        assert server.get("/healthz").json() == {"ready": True}
        monkeypatch.setattr(worker, "STUCK_SECONDS", 0)
        health, found, page = server.get("/healthz"), samples(server), server.get("/").text
    assert health.status_code == 503
    assert "the model has not answered" in health.json()["cause"]
    assert found["jbels_rows_total",] == 1
    assert found["jbels_busy_seconds",] > 0
    assert "the model has not answered" in page


def test_stalled_uploads_share_a_bound_and_end_at_a_deadline(server, monkeypatch):
    monkeypatch.setattr(app, "MAX_HELD_BYTES", 250_000)
    sent, resume = [], asyncio.Event()
    body = json.dumps({"features": ROW}).encode()

    async def stalling():
        yield b" " * 120_000
        sent.append(True)
        await resume.wait()
        yield body

    uploads = [post_soon(server, content=stalling()) for _ in range(2)]
    until(server, lambda: len(sent) == 2)
    assert server.post("/predict", content=body.ljust(20_000)).status_code == 429
    assert server.post("/predict", content=body.ljust(15_000)).status_code == 200
    with monkeypatch.context() as patch:
        patch.setattr(app, "MAX_HELD_BYTES", 10**6)
        patch.setattr(app, "BODY_SECONDS", 0.01)
        late = server.post("/predict", content=stalling())
    assert (late.status_code, late.headers["connection"]) == (408, "close")
    server.portal.call(resume.set)
    assert [upload.result().status_code for upload in uploads] == [200, 200]
    # Every body has given its bytes back.
    assert server.post("/predict", content=body.ljust(250_000)).status_code == 200
    assert server.post("/predict", content=body.ljust(250_001)).status_code == 429


def test_what_was_left_out_held_or_unanswered_is_counted(tmp_path):
    table = {"shop": [*"ab"] * 20, "amount": [i / 7 for i in range(40)], "y": [0, 0, 1, 1] * 10}
    model = jbels.evaluate(jbels.KalmanBELS(), table, group="shop").model
    with serving(tmp_path, model, expire=1000, default_label=0) as server:
        rows = [{"shop": shop, "amount": 1.0} for shop in "zaaa"]
        rows[1]["amout"] = rows[2]["amout"] = rows[2][SCRIPT] = 5
        events = [{"id": i, "features": row} for i, row in enumerate(rows)]
        answers = server.post("/predict", events).json()
        server.post("/label", [{"id": i, "label": 1} for i in (0, 2, 3)])
        found, page = samples(server), server.get("/").text
    assert answers[0] == {"id": 0, "version": 1, "prediction": None, "probabilities": {}}
    names = "unknown_keys_total", "unanswered_rows_total", "held_labels", "unknown_values_total"
    assert [found[f"jbels_{name}",] for name in names] == [1, 0, 2, 3]
    assert found["jbels_unknown_column_values_total", "amout"] == 2
    for text in (
        "1 with an unknown key",
        "2 more with a held label",
        ">amout</td>",
    ):
        assert text in page
    assert "<script" not in page


def test_a_label_stays_text(server):
    server.post("/learn", [{"features": ROW | {SCRIPT: 1}, "label": SCRIPT}] * 2)
    page = server.get("/").text
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    families = {f.name: f for f in text_string_to_metric_families(server.get("/metrics").text)}
    counts = {s.labels["label"]: s.value for s in families["jbels_class_rows"].samples}
    # The first row came before any class was known, and had no prediction to score.
    assert counts == {"ok": 0, SCRIPT: 2}


@pytest.mark.parametrize("options", [{"task": "regression"}, {"group": "shop"}])
def test_the_page_and_the_metrics_of_other_models(tmp_path, options):
    with serving(tmp_path, **options) as server:
        assert "No events yet" in server.get("/").text
        assert "jbels_rows_total 0" in server.get("/metrics").text
        server.post("/learn", [{"features": ROW | {"amount": i}, "label": i % 2} for i in range(5)])
        assert "<polyline" in server.get("/").text
        assert "jbels_rows_total 5" in server.get("/metrics").text


def test_with_a_token_only_healthz_answers_without_it(tmp_path):
    with serving(tmp_path, token="sesame") as server:
        for path, methods in [*DOCUMENT["paths"].items(), ("/openapi.json", ["get"])]:
            for headers in {}, {"authorization": "Bearer sesam"}, {"authorization": "Basic ?"}:
                status = server.request(*methods, path, headers=headers).status_code
                assert status == (200 if path == "/healthz" else 401)
        headers = {"authorization": "Bearer sesame", "host": "scores.example"}
        assert server.post("/predict", {"features": ROW}, headers=headers).status_code == 200
        assert server.get("/", auth=("anyone", "sesame")).status_code == 200


@pytest.mark.parametrize("name", ["Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"])
def test_a_request_through_a_proxy_needs_the_folders_token(server, tmp_path, name):
    headers, token = {name: "proxy"}, (tmp_path / "served/token").read_text().strip()
    assert server.post("/predict", {"features": ROW}, headers=headers).status_code == 401
    assert server.get("/report", headers=headers).status_code == 401
    assert server.get("/healthz", headers=headers).status_code == 200
    headers |= {"authorization": f"Bearer {token}", "host": "scores.example"}
    assert server.get("/report", headers=headers).json()["rows"] == 1


def test_the_model_always_needs_a_token_that_lasts_and_only_its_owner_can_read(tmp_path):
    with serving(tmp_path) as server:
        for headers in {}, {"authorization": "Bearer"}, {"authorization": "Bearer x"}:
            assert server.get("/model", headers=headers).status_code == 401
    assert len(token := (tmp_path / "token").read_text().strip()) > 40
    assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600
    with serving(tmp_path) as server:
        assert server.get("/model", auth=("", token)).content.startswith(b"PK")


def test_only_loopback_goes_without_a_token():
    assert [guard.token_for(host, "") for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    for host in "0.0.0.0", "::", "", "localhost.example":
        with pytest.raises(ValueError, match="set JBELS_TOKEN"):
            guard.token_for(host, " ")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://127.0.0.1:9000"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.example:8000", "origin": "http://rebound.example:8000"},
    ],
)
def test_another_origin_is_refused(server, headers):
    assert server.post("/predict", {"features": ROW}, headers=headers).status_code == 403
    assert server.get("/report", headers=headers).status_code == 403


def schema_of(part):
    return part["content"]["application/json"]["schema"] | {"components": DOCUMENT["components"]}


def requests_to(path):
    """Bodies from the schema, and any JSON in the place of each field."""
    bodies = from_schema(schema_of(DOCUMENT["paths"][path]["post"]["requestBody"]))
    anything = from_schema({})
    cells = st.dictionaries(st.sampled_from([*ROW, "at"]), st.floats() | st.text() | anything)
    fields = {"id": st.just("done") | anything, "features": cells, "label": anything}
    return st.tuples(st.just(path), bodies | st.fixed_dictionaries({}, optional=fields))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"task": "regression"}, {"time": "at", "expire": 5}])
def test_requests_from_the_schema_get_answers_from_the_schema(tmp_path, options):
    with serving(tmp_path, **options) as server:

        @settings(max_examples=300, suppress_health_check=[*HealthCheck])
        @given(st.one_of(*map(requests_to, ROUTES)))
        def check(request):
            response = server.post(request[0], content=json.dumps(request[1]))
            assert response.status_code < 500, response.text
            known = DOCUMENT["paths"][request[0]]["post"]["responses"]
            jsonschema.validate(response.json(), schema_of(known[str(response.status_code)]))

        check()
        for path in "/", "/report", "/metrics", "/model":
            assert server.get(path, auth=("", server.token)).status_code == 200
        assert server.get("/openapi.json").json() == DOCUMENT
