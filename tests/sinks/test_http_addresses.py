"""Where `HttpSink` will and will not send. The resolver and the connector are stubs throughout."""

import socket
import ssl
import subprocess

import pytest

from stepguard import HttpSink
from tests.support.collector import Collector

PUBLIC = "93.184.215.14"
NOT_PUBLIC = """
    127.0.0.1 10.1.2.3 172.16.0.9 192.168.1.1 169.254.7.7 100.64.0.1 0.0.0.0 224.0.0.1 240.0.0.1
    ::1 :: fe80::1 fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::1
"""


class Network:
    """Every name resolves to `addresses`. A connection fails, or reaches the test's own `collector`."""

    def __init__(self):
        self.addresses, self.dialled, self.collector = [PUBLIC], [], None

    def resolve(self, host, port, **options):
        if not self.addresses:
            raise socket.gaierror("no such name")
        return [(0, socket.SOCK_STREAM, 0, "", (address, port)) for address in self.addresses]

    def connect(self, address, timeout):
        self.dialled.append(address)
        if self.collector is None:
            raise ConnectionRefusedError
        connection = socket.socket()
        connection.connect(("127.0.0.1", self.collector.port))
        return connection


@pytest.fixture(autouse=True)
def network(monkeypatch):
    network = Network()
    monkeypatch.setattr(socket, "getaddrinfo", network.resolve)
    monkeypatch.setattr(socket, "create_connection", network.connect)
    return network


def send(sink):
    sink.emit({"n": 1})
    sink.close(60)
    return sink.sent


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public_is_refused(network, address):
    literal = f"[{address}]" if ":" in address else address
    network.addresses = [PUBLIC, address]
    for host in (literal, "logs.example"):
        with pytest.raises(ValueError, match="allow_private=True"):
            HttpSink(f"https://{host}/")
        HttpSink(f"https://{host}/", allow_private=True)
    assert network.dialled == []


@pytest.mark.parametrize("at_first", [[PUBLIC], []])
def test_a_name_that_turns_private_later_is_refused_then(network, caplog, at_first):
    network.addresses = at_first
    sink = HttpSink("https://logs.example/")
    network.addresses = ["10.0.0.5"]
    assert (send(sink), sink.dropped, network.dialled) == (0, 1, [])
    assert "not a public address" in caplog.text


def test_it_dials_the_addresses_that_it_checked_and_no_proxy(network, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://proxy.example:3128")
    network.addresses = [PUBLIC, "64:ff9b::5db8:d70e"]
    send(HttpSink("https://logs.example/", max_retries=0))
    assert network.dialled == [(address, 443) for address in network.addresses]


@pytest.mark.parametrize(
    ("url", "key"), [("http://logs.example/", "k"), ("http://logs.example/?token=k", None)]
)
def test_no_key_goes_over_plain_http_except_to_loopback(network, url, key):
    for network.addresses in ([PUBLIC], ["10.0.0.5"], ["127.0.0.1", PUBLIC]):
        with pytest.raises(ValueError, match="https://"):
            HttpSink(url, key, allow_private=True)
    network.addresses = ["127.0.0.1", "::1"]
    sink = HttpSink(url, key, allow_private=True)
    network.addresses = [PUBLIC]
    assert (send(sink), network.dialled) == (0, [])


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("ftp://logs.example/", None),
        ("logs.example", None),
        ("https:///path", None),
        ("https://me:hunter2@logs.example/", None),
        ("https://logs.example/\r\nX: y", None),
        ("https://logs.example:port/", None),
        ("https://logs.example/", "hunter2\r\nX: y"),
    ],
)
def test_a_malformed_url_or_key_is_refused_without_being_shown(url, key):
    with pytest.raises(ValueError) as refusal:
        HttpSink(url, key)
    assert "hunter2" not in str(refusal.value)


def test_tls_verifies_the_name_although_it_dials_an_address(network, program, tmp_path, monkeypatch, caplog):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = (
        "req -x509 -nodes -newkey rsa:2048 -subj /CN=logs.example -addext subjectAltName=DNS:logs.example"
    )
    command = [program("openssl"), *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with Collector(tls) as network.collector:
        assert send(HttpSink("https://logs.example/in?v=1", "k")) == 1
        assert send(HttpSink("https://other.example/", "k", max_retries=0)) == 0
    (post,) = network.collector.posts
    assert (post.headers["Host"], post.path) == ("logs.example", "/in?v=1")
    assert "certificate verify failed" in caplog.text
