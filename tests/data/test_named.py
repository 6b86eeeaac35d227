"""Downloads, against a server on loopback."""

import functools
import gzip
import http.server
import threading

import pytest

import jbels
from jbels.data import named
from tests.streams import SHARED, needs_shared

CONTENT = b"a,y\n1,u\n2,v\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file behind a data set called "tiny"."""
    path = tmp_path / "tiny rows.csv"
    path.write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        tiny = named.DataSet(path.name, named.blob_id(path), "Us")
        monkeypatch.setitem(named.DATA_SETS, "tiny", tiny)
        monkeypatch.setenv("JBELS_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv("JBELS_DATA", raising=False)
        yield path
        server.shutdown()


def test_downloads_once(served):
    first = jbels.data.fetch("tiny")
    served.unlink()
    assert jbels.data.fetch("tiny") == first
    assert first.read_bytes() == CONTENT


def test_a_wrong_hash_is_refused_and_not_cached(served):
    served.write_bytes(CONTENT + b"3,w\n")
    with pytest.raises(ValueError, match="right hash"):
        jbels.data.fetch("tiny")
    assert named.find("tiny") is None


def test_a_failure_says_what_to_fetch_and_where_to_put_it(served):
    served.unlink()
    with pytest.raises(ValueError, match=r"fetch http://\S+/tiny%20rows.csv and put it in .*cache"):
        jbels.data.fetch("tiny")


def test_a_local_folder_replaces_the_download(served, monkeypatch):
    monkeypatch.setenv("JBELS_DATA", str(served.parent))
    assert jbels.data.fetch("tiny") == served


@needs_shared
@pytest.mark.parametrize("name", ["electricity", "phishing", "weather"])
def test_hashes_are_those_of_the_public_files(file, name):
    path = file(gzip.decompress((SHARED / "data" / f"{name}.csv.gz").read_bytes()))
    assert named.blob_id(path) == named.DATA_SETS[name].blob


def test_the_list_gives_credit(command):
    status, out, _ = command("datasets")
    assert status == 0
    assert all(word in out for word in ("sea-abrupt-01210", "electricity", "Harries"))
