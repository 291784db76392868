import gzip
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from torchvision.datasets import CIFAR10, MNIST

from werm.data.datasets import cifar10, download, mnist
from werm.errors import MissingDataError


def compute_md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def server(monkeypatch, mnist_files, cifar_files, build_tar):
    """A local mirror that torchvision is pointed at. It has `files` and records `requests`.

    Each request consumes one entry of `faults`.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            content = server.files.get(self.path.rpartition("/")[2])
            fault = server.faults.pop(0) if server.faults else None
            if fault == "stall":
                self.rfile.read()  # returns when the client disconnects
            if fault in ("stall", "disconnect"):
                return
            self.send_response(fault if isinstance(fault, int) else 404 if content is None else 200)
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()
            self.wfile.write((content or b"")[: 5 if fault == "truncate" else None])

        def log_message(self, *args):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    url = f"http://127.0.0.1:{server.server_port}/"
    packed = {f"{name}.gz": gzip.compress(content) for name, content in mnist_files.items()}
    server.files, server.requests = packed | {"cifar.tar.gz": build_tar(cifar_files, "w:gz")}, []
    server.url, server.faults = url, []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=lambda seconds: None))
    checksums = [
        [name.split("/")[1], compute_md5(content)] for name, content in cifar_files.items()
    ]
    monkeypatch.setattr(MNIST, "mirrors", [url])
    monkeypatch.setattr(MNIST, "resources", [(name, compute_md5(c)) for name, c in packed.items()])
    monkeypatch.setattr(CIFAR10, "url", url + "cifar.tar.gz")
    monkeypatch.setattr(CIFAR10, "tgz_md5", compute_md5(server.files["cifar.tar.gz"]))
    monkeypatch.setattr(CIFAR10, "meta", CIFAR10.meta | {"md5": checksums[0][1]})
    monkeypatch.setattr(CIFAR10, "train_list", checksums[1:-1])
    monkeypatch.setattr(CIFAR10, "test_list", checksums[-1:])
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("load", [mnist.load_mnist, cifar10.load_cifar10])
def test_concurrent_commands_download_once(load, server, tmp_path):
    expected = load(tmp_path / "alone").fingerprint
    request_count = len(server.requests)
    with ThreadPoolExecutor(3) as pool:
        assert {d.fingerprint for d in pool.map(load, [tmp_path / "together"] * 3)} == {expected}
    load(tmp_path / "together")
    assert len(server.requests) == 2 * request_count > 0


@pytest.mark.parametrize("served", [None, b"truncated"])
@pytest.mark.parametrize(
    ("load", "name"),
    [(mnist.load_mnist, "t10k-labels-idx1-ubyte.gz"), (cifar10.load_cifar10, "cifar.tar.gz")],
)
def test_failed_download_leaves_no_partial_files(load, name, served, server, tmp_path):
    good, server.files[name] = server.files[name], served
    with pytest.raises(MissingDataError, match=r"could not be downloaded.*dataset\.path"):
        load(tmp_path)
    assert not [path for path in tmp_path.iterdir() if path.suffix != ".lock"]
    server.files[name] = good
    assert len(load(tmp_path).test.labels) == 10


@pytest.mark.parametrize("fault", ["disconnect", "truncate", 503, 429])
def test_transient_failure_is_retried(fault, server, tmp_path):
    server.faults.append(fault)
    assert len(cifar10.load_cifar10(tmp_path).test.labels) == 10
    assert server.requests == ["/cifar.tar.gz"] * 2


@pytest.mark.parametrize("fault", ["disconnect", "truncate", 404])
def test_failure_falls_back_to_next_mirror(fault, server, tmp_path, monkeypatch):
    monkeypatch.setattr(MNIST, "mirrors", [f"{server.url}first/", f"{server.url}second/"])
    server.faults.append(fault)
    assert len(mnist.load_mnist(tmp_path).test.labels) == 10
    assert [path.split("/")[1] for path in server.requests[:2]] == ["first", "second"]


def test_error_reports_every_mirror(server, tmp_path, monkeypatch):
    monkeypatch.setattr(MNIST, "mirrors", [f"{server.url}first/", f"{server.url}second/"])
    server.faults += [403, 503, 503, 503]
    with pytest.raises(
        MissingDataError, match=r"first/\S+ HTTP Error 403.*second/\S+ HTTP Error 503"
    ):
        mnist.load_mnist(tmp_path)
    assert len(server.requests) == 4


@pytest.mark.slow
def test_stalled_connection_times_out_and_is_retried(server, tmp_path):
    server.faults.append("stall")
    path = tmp_path / "cifar.tar.gz"
    download.download_file([server.url + path.name], path, lambda path: True, timeout=1)
    assert path.read_bytes() == server.files[path.name]
    assert len(server.requests) == 2
