import ssl
from pathlib import Path

import pytest
import yaml

from dense.core.errors import InputError
from dense.deploy import certificates
from dense.deploy.addresses import addresses_of
from dense.deploy.inventory import read_inventory

PROJECT = Path(__file__).parents[2]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "hosts").write_bytes(text.encode(encoding))
    return read_inventory(tmp_path / "hosts")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "a.example\nann@b.example:2222\n2001:db8::1\n",
        "# mine\r\na.example  # first\r\n\r\n# more\r\nann@b.example:2222\r\n[2001:db8::1]",
        "a.example, ann@b.example:2222, 2001:db8::1",
        "- a.example\n- ann@b.example:2222\n- 2001:db8::1\n",
        "hosts:\n  - a.example\n  - {host: b.example, user: ann, port: 2222}\n  - host: 2001:db8::1\n",
    ],
)
def test_every_spelling_gives_the_same_hosts(tmp_path, text, encoding):
    hosts = [(host.user, host.host, host.port) for host in read(tmp_path, text, encoding).hosts]
    assert hosts == [(None, "a.example", None), ("ann", "b.example", 2222), (None, "2001:db8::1", None)]


def test_a_host_overrides_the_settings_for_all(tmp_path):
    text = (
        "user: dense\ncpu: 2\nenv: {A: 1, B: b}\nhosts:\n- a\n- {host: b, cpu: 0.5, env: {B: c}, serves: [1, 2, 3, 4]}"
    )
    first, second = read(tmp_path, text).hosts
    assert (first.user, first.cpu, first.env) == ("dense", 2, {"A": "1", "B": "b"})
    assert (second.user, second.cpu, second.env) == ("dense", 0.5, {"A": "1", "B": "c"})
    assert "--serves=1.0,2.0,3.0,4.0" in addresses_of(second, "b").options()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("# nothing\n", "lists no hosts"),
        ("user: ann\n", "needs the setting 'hosts'"),
        ("usr: ann\nhosts: [a]", "hosts:1:.*Did you mean user?"),
        ("hosts:\n- a\n- {host: b, port: 99999}", "hosts:3:.*port"),
        ("hosts: [a, b, A]", "listed twice"),
        ("a\nb;reboot\n", "'b;reboot' is not a host"),
        ("hosts: ['-oProxyCommand=x']", "is not a host"),
        ("hosts: [{host: a, serves: [39, 115, 41, 117]}]", "not an area"),
        ("hosts: [{host: a, http: 70000}]", "not an address"),
        ("hosts: [{host: a, tls_cert: a.pem}]", "both tls_cert and tls_key"),
        ("ssh_config: absent\nhosts: [a]", "There is no file"),
        ("hosts: [a", "not valid YAML"),
        pytest.param("a\n" * 200_000, "the limit", id="huge"),
    ],
)
def test_mistakes_are_named(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read(tmp_path, text)


def test_entries_that_may_be_one_machine_get_their_own_ports(tmp_path):
    placed = [addresses_of(host, host.host) for host in read(tmp_path, "a:2201 a:2202 b").hosts]
    assert [(one.http.port, one.listen.port) for one in placed] == [(8750, 8850), (8751, 8851), (8750, 8850)]


@pytest.mark.parametrize(
    ("entry", "bound", "url"),
    [
        ("a.example", "0.0.0.0:8750", "https://a.example:8750"),
        ("'2001:db8::1'", "[::]:8750", "https://[2001:db8::1]:8750"),
        ("127.0.0.1", "127.0.0.1:8750", "http://127.0.0.1:8750"),
        ("{host: a, advertise: 10.0.0.1, http: 9000, tls: false}", "0.0.0.0:9000", "http://10.0.0.1:9000"),
        ("{host: a, http: 127.0.0.1, public_url: 'https://proxy'}", "127.0.0.1:8750", "https://proxy"),
    ],
)
def test_nothing_crosses_a_network_in_the_clear_unless_asked(tmp_path, entry, bound, url):
    (host,) = read(tmp_path, f"hosts: [{entry}]").hosts
    addresses = addresses_of(host, host.host)
    assert (str(addresses.http), addresses.url) == (bound, url)
    assert ("--tls-cert" in addresses.options()) == url.endswith(("example:8750", "]:8750"))


@pytest.mark.parametrize("host", ["a.example", "203.0.113.7"])
def test_a_self_signed_certificate_is_trusted_for_its_host_only(tmp_path, host):
    (certificate, key), (other, _) = certificates.make(host), certificates.make("b.example")
    (tmp_path / "pem").write_text(certificate + key)
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(tmp_path / "pem")
    trusting = ssl.create_default_context(cadata=other + certificate)
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT

    def greet(name):
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = trusting.wrap_bio(back, there, server_hostname=name)
        for side in (client, serving.wrap_bio(there, back, server_side=True)):
            with pytest.raises(ssl.SSLWantReadError):
                side.do_handshake()
        client.do_handshake()

    greet(host)
    with pytest.raises(ssl.SSLCertVerificationError):
        greet("b.example")
    assert certificates.is_valid_for(certificate, host) and not certificates.is_valid_for(certificate, "b.example")


def test_the_example_inventory_reads():
    assert all(host.serves for host in read_inventory(PROJECT / "planetlab/hosts.yaml").hosts)


def test_compose_publishes_ports_on_loopback_only():
    services = yaml.safe_load((PROJECT / "docker-compose.yml").read_text())["services"].values()
    ports = [port for service in services for port in service.get("ports", ())]
    assert len(ports) == 3 and all(port.startswith("127.0.0.1:") for port in ports)
