import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from harness.processes import Process, cli
from harness.servers import PostgresServer, RedisServer
from harness.service import Service

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("ROLLYARD_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
def postgres():
    """Shared by a session's tests. A test that restarts PostgreSQL starts one of its own."""
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["embedded", "cluster"])
def deployment(request):
    return request.param


@pytest.fixture
def new_database(request, tmp_path_factory):
    """Makes an empty database for a deployment, and returns what `--db` takes."""
    with ExitStack() as stack:

        def make(deployment):
            if deployment == "embedded":
                return str(tmp_path_factory.mktemp("db") / "rollyard.db")
            server = request.getfixturevalue("postgres")
            url = server.new_database()
            stack.callback(server.drop_database, url)
            return url

        yield make


@pytest.fixture
def start_service(new_database, tmp_path_factory):
    """`embedded` is SQLite alone. `cluster` is PostgreSQL, and a Redis of the test's own."""
    with ExitStack() as stack:

        def start(deployment="embedded", **options):
            redis = stack.enter_context(RedisServer()) if deployment == "cluster" else None
            folder = tmp_path_factory.mktemp("service")
            db = options.pop("db", None) or new_database(deployment)
            return stack.enter_context(Service(folder, db, redis, **options))

        yield start


@pytest.fixture
def service(start_service, deployment):
    return start_service(deployment)


@pytest.fixture
def embedded(start_service):
    return start_service()


@pytest.fixture
def spawn():
    """Starts `rollyard ARGS`. It is killed, with its children, when the test ends."""
    with ExitStack() as stack:

        def start(*args, cwd=None, env=None):
            process = Process(cli(*args), cwd=cwd, env=env)
            stack.callback(process.close)
            return process

        yield start
