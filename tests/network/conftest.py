import os

import pytest
from world import KEY, NAMES, PUBLIC, Web, certificate


@pytest.fixture(scope="session", autouse=True)
def chain(tmp_path_factory):
    """The key and certificate of the servers. Touba trusts their authority, and has `KEY`."""
    place = tmp_path_factory.mktemp("certificates")
    authority = certificate(place / "authority.pem", "-subj", "/CN=test", "-addext", "keyUsage=keyCertSign")
    os.environ.update(SSL_CERT_FILE=str(authority), KEY=KEY)
    extensions = ["-addext", f"subjectAltName={NAMES}", "-addext", "basicConstraints=CA:FALSE"]
    return certificate(place / "server.pem", "-subj", "/CN=server", "-CA", authority, "-CAkey", authority, *extensions)


@pytest.fixture(autouse=True)
def in_its_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def newest_abi(monkeypatch):
    monkeypatch.delenv("TOUBA_MAX_LANDLOCK_ABI")


@pytest.fixture(params=["4", "99"])
def each_abi(request, monkeypatch):
    """The broker answers every `connect` below ABI 9, and from there on only those that it redirects."""
    monkeypatch.setenv("TOUBA_MAX_LANDLOCK_ABI", request.param)


@pytest.fixture
def web(chain):
    with Web(PUBLIC, 443, chain) as server:
        yield server
