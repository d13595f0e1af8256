import functools
import gc
import os
import ssl
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
from hypothesis import settings
from sqlalchemy import create_engine, make_url

from launch import free_ports, wait_until
from outside import Proxy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

gc.set_threshold(20_000)
# Two workers fill the cores, so NumPy's threads would only spin. It reads this when it is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Each HTTP client would otherwise parse all the trusted certificates again.
ssl.create_default_context = functools.cache(ssl.create_default_context)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests go to one worker, and so do all that use the shared server, which then starts once."""
    for item in items:
        group = "server" if "shared_server" in item.fixturenames else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """The garbage collector would otherwise walk all the imported libraries, for a second each time."""
    gc.freeze()


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("LONGTALK_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("LONGTALK_TEST_DATA does not name a folder of public data")
    return Path(folder)


@pytest.fixture
def postgres_url():
    """A new database on the server that LONGTALK_TEST_POSTGRES names."""
    if not (url := os.environ.get("LONGTALK_TEST_POSTGRES")):
        pytest.skip("LONGTALK_TEST_POSTGRES does not name a server")
    name, admin = f"test_{uuid4().hex}", create_engine(url, isolation_level="AUTOCOMMIT")
    with admin.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    admin.dispose()
    yield make_url(url).set(database=name).render_as_string(hide_password=False)
    with admin.connect() as connection:
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    admin.dispose()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path / 'longtalk.db'}"


@pytest.fixture
async def make_stack(tmp_path):
    from stack import Stack

    stacks = []

    def make(folder=tmp_path, **settings):
        stacks.append(Stack(folder, **settings))
        return stacks[-1]

    yield make
    for stack in stacks:
        await stack.close()


@pytest.fixture
def stack(make_stack):
    return make_stack()


@pytest.fixture
def proxy(monkeypatch):
    """A recording proxy, which this process's variables name."""
    with Proxy().start() as proxy:
        proxy.stand_before_this_process(monkeypatch)
        yield proxy


@pytest.fixture
def standin():
    """The base URL of an upstream that has no model."""
    (port,) = free_ports(1)
    with subprocess.Popen([sys.executable, Path(__file__).with_name("standin.py"), str(port)]) as process:
        try:
            wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}"))
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


@pytest.fixture(scope="session")
def smol_template():
    from stack import template

    return template()
