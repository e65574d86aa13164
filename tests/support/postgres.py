"""A real PostgreSQL with pgvector, started on loopback for one test session or one soak run.

Its programs are searched for in `POSTGRES_BIN`, then in Python's directory, then on the PATH. To install them:

    micromamba create -p PREFIX -c conda-forge postgresql pgvector && export POSTGRES_BIN=PREFIX/bin
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


def find_programs():
    """Return the binary directory of a PostgreSQL installation that has pgvector, or None."""
    for directory in filter(None, [os.environ.get("POSTGRES_BIN"), Path(sys.executable).parent, *os.get_exec_path()]):
        if (executable := shutil.which("pg_ctl", path=directory)) and (programs := Path(executable).resolve().parent):
            shared = subprocess.run([programs / "pg_config", "--sharedir"], capture_output=True, text=True).stdout
            if Path(shared.strip(), "extension", "vector.control").exists():
                return programs
    return None


class PostgresServer:
    def __init__(self, programs, directory):
        self._programs, self._directory = programs, directory
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        self.password = secrets.token_hex(12)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (directory / "password").write_text(self.password)
        if self._user:
            shutil.chown(directory, self._user)
            shutil.chown(directory / "password", self._user)
        self._run_program(
            "initdb", "-D", "data", "-U", "tester", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N"
        )
        settings = f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n"
        (directory / "data" / "postgresql.auto.conf").write_text(settings)

    def _run_program(self, program, *arguments):
        command, environment = [self._programs / program, *arguments], {"PATH": os.defpath, "LC_ALL": "C"}
        process = subprocess.run(command, cwd=self._directory, user=self._user, env=environment, capture_output=True)
        if process.returncode:
            raise RuntimeError(f"{program} failed: {process.stderr.decode()}")

    def start(self):
        self._run_program("pg_ctl", "start", "-D", "data", "-l", "log")

    def stop(self):
        """Stop the server as a crash would, without a checkpoint or an orderly disconnect."""
        self._run_program("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def restart(self):
        self.stop()
        self.start()

    def get_url(self, database):
        return f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """Create an empty database and return its URL."""
        name = f"test_{secrets.token_hex(6)}"
        self._run_program("psql", "-c", f"CREATE DATABASE {name}", self.get_url("postgres"))
        return self.get_url(name)


@contextmanager
def run_postgres_server(programs):
    with tempfile.TemporaryDirectory(prefix="postgres-") as directory:
        server = PostgresServer(programs, Path(directory))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    """Yield a server for this xdist worker alone, so that a test may `restart()` it."""
    if (programs := find_programs()) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No PostgreSQL with pgvector: set POSTGRES_BIN")
    with run_postgres_server(programs) as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """Return the URL, `postgresql://USER:PASSWORD@127.0.0.1:PORT/NAME`, of an empty database for this test.

    Name `postgres` as a test's argument; nothing needs importing. The user is a superuser, so
    `CREATE EXTENSION vector` works. Without PostgreSQL the test is skipped, or fails if `CI` is set.
    """
    return postgres_server.create_database()
