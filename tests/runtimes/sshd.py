"""A real sshd, started on loopback with keys of its own."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


class Board:
    """Hands each connection to an sshd of its own, and keeps the sockets so that the cable can be pulled."""

    def __init__(self, folder):
        self.folder, self.scratch, self.connections, self.servers = folder, folder / "tmp", [], []
        self.scratch.mkdir()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.listener = socket.create_server(("127.0.0.1", 0))
        port = self.listener.getsockname()[1]
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\n"
            f"PasswordAuthentication no\nPermitUserRC no\nSetEnv TMPDIR={self.scratch} HOME={folder}\n"
        )
        (folder / ".bashrc").write_text("echo Welcome to the board\n")
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        common = (
            f"HostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly "
            "yes\nIdentityAgent none\n"
        )
        (folder / "config").write_text(
            f"Host board\nUserKnownHostsFile {folder}/known_hosts\n"
            f"Host *\n{common}BatchMode yes\nStrictHostKeyChecking yes\nUserKnownHostsFile {folder}/empty\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        threading.Thread(target=self._serve, daemon=True).start()

    def url(self, host="board", python=sys.executable):
        return f"ssh://{host}?config={self.folder}/config&python={python}"

    def _serve(self):
        with suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connections.append(connection)
                command = [SSHD, "-i", "-E", self.folder / "log", "-f", self.folder / "sshd_config"]
                self.servers.append(subprocess.Popen(command, stdin=connection, stdout=connection))

    def pull_the_cable(self):
        while self.connections:
            with suppress(OSError), self.connections.pop() as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def is_clean(self):
        deadline = time.monotonic() + 20
        while any(self.scratch.glob("graphfit-*")) and time.monotonic() < deadline:
            time.sleep(0.05)
        return not any(self.scratch.glob("graphfit-*"))


def serving(folder):
    """The body of a fixture."""
    if not SSHD or not shutil.which("ssh"):
        pytest.skip("needs OpenSSH's client and server")
    board = Board(folder)
    yield board
    board.listener.close()
    board.pull_the_cable()
    for server in board.servers:
        server.wait(30)
