from uuid import uuid4

import pytest

from launch import MODEL, Server


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One server for all tests, since a start takes half a minute."""
    server = Server(tmp_path_factory.mktemp("server"), "--model", MODEL, "--budget", 1024)
    try:
        server.start()
        yield server
    finally:
        server.close()


@pytest.fixture
def server(shared_server):
    if shared_server.process.poll() is not None:
        shared_server.start()
    return shared_server


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture
def session(client):
    return client.session(uuid4().hex)
