"""A server under TLS, with its clients, its workers and their pulses."""

import http.client
import json
import ssl
from contextlib import closing

import pytest
import trustme

from headrace.client import Client
from headrace.client.home import Endpoint, Home
from headrace.dag_dsl.errors import DefinitionError, UnavailableError
from headrace.local.tls import load_certificate
from tests.support.site import TOKEN, Site, eventually, kill

FLOWS = """
    from headrace.dag_dsl import App

    shop = App("shop")
    one = shop.job(lambda: 1, name="one")
"""


def write(folder, name, *blobs):
    path = folder / name
    path.write_bytes(b"".join(blob.bytes() for blob in blobs))
    return path


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Its certificate names localhost, but not the address that its own workers dial."""
    with Site(tmp_path_factory.mktemp("tls")) as site:
        root = trustme.CA()
        site.issuer = root.create_child_ca()
        leaf = site.issuer.issue_cert("localhost")
        site.ca = write(site.folder, "ca.pem", root.cert_pem)
        cert = write(site.folder, "cert.pem", *leaf.cert_chain_pems)
        key = write(site.folder, "key.pem", leaf.private_key_pem)
        site.write("flows.py", FLOWS)
        site.url, site.env["HEADRACE_URL"] = f"https://localhost:{site.port}", ""
        site.client.close()
        site.client = Client(site.url, token=TOKEN, ca_file=site.ca)
        # With so long a lease, only a pulse can report a worker gone in time.
        server = site.start(
            "serve", site.flows, "--tls-cert", cert, "--tls-key", key, "--lease", 3600
        )
        eventually(lambda: server.poll() is not None or "Serving on https" in site.log())
        yield site
        assert "Traceback" not in site.log()


def test_the_servers_own_workers_and_local_commands_need_no_settings(secured):
    done = secured.cli("trigger", "shop/one", "--wait")
    assert done.returncode == 0, done.stderr


def test_a_worker_and_its_pulse_trust_the_ca_file(secured, tmp_path):
    key = secured.client.create_token("shop", app="shop").secret
    env = {"HEADRACE_URL": secured.url, "HEADRACE_TOKEN": key, "HEADRACE_HOME": str(tmp_path)}
    process = secured.worker("shop", "--ca-file", secured.ca, env=env)
    kill(process)
    eventually(lambda: all(f":{process.pid}:" not in w.id for w in secured.client.workers()))


def test_a_client_refuses_a_certificate_that_it_has_no_reason_to_trust(secured, tmp_path):
    by_address = f"https://127.0.0.1:{secured.port}"
    # A home trusts its server's certificate, and no other from the same issuer.
    sibling = secured.issuer.issue_cert("127.0.0.1").cert_chain_pems[0].bytes().decode()
    Home(tmp_path / "other").create()
    Home(tmp_path / "other").write("url", by_address)
    Home(tmp_path / "other").write("certificate", sibling)
    for url, details in [
        (secured.url, {"home": tmp_path}),
        (secured.url, {"ca_file": write(tmp_path, "stranger.pem", trustme.CA().cert_pem)}),
        (by_address, {"home": tmp_path, "ca_file": secured.ca}),
        (by_address, {"home": tmp_path / "other"}),
    ]:
        with (
            Client(url, token=TOKEN, **details) as client,
            pytest.raises(UnavailableError, match=r"certificate verify failed.*--ca-file"),
        ):
            client.whoami()
    with pytest.raises(DefinitionError, match=r"missing\.pem"):
        Endpoint(ca_file=tmp_path / "missing.pem").ssl(secured.url)


def test_the_cookie_is_secure(secured):
    context = ssl.create_default_context(cafile=secured.ca)
    with closing(http.client.HTTPSConnection("localhost", secured.port, context=context)) as https:
        body = json.dumps({"code": secured.client.login_code()})
        https.request("POST", "/api/v1/session/redeem", body)
        assert "; Secure" in https.getresponse().headers["Set-Cookie"]


def test_a_wrong_key_is_refused_with_the_fix(tmp_path):
    first, second = (trustme.CA().issue_cert("localhost") for _ in range(2))
    cert = write(tmp_path, "cert.pem", first.cert_chain_pems[0])
    key = write(tmp_path, "key.pem", second.private_key_pem)
    for pair in ((cert, key), (cert, None), (key, cert)):
        with pytest.raises(DefinitionError, match="its own PEM key"):
            load_certificate(*pair)
    with pytest.raises(DefinitionError, match="needs --tls-cert"):
        load_certificate(None, key)
    assert load_certificate(write(tmp_path, "both", first.private_key_and_cert_chain_pem), None)
