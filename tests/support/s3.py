"""A real MinIO server on loopback, or moto's where MinIO cannot be had."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

_PREFIX = Path(__file__).parents[2] / ".tools" / "minio"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_minio():
    """The path of MinIO, installed from conda-forge if need be, or None."""
    program = _PREFIX / "bin" / "minio"
    with FileLock(_PREFIX.with_suffix(".lock")):  # another test worker may be installing it
        if found := shutil.which("minio") or shutil.which(program):
            return found
        if installer := shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda"):
            channel = ["--override-channels", "-c", "conda-forge"]
            subprocess.run(
                [installer, "create", "-q", "-y", "-p", _PREFIX, *channel, "minio-server"], check=False
            )
    return shutil.which(program)


class S3Server:
    def __init__(self, folder):
        self.minio, self.folder, self.port = find_minio(), folder, free_port()
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": f"key{secrets.token_hex(6)}",
            "AWS_SECRET_ACCESS_KEY": f"secret{secrets.token_hex(12)}",
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def start(self):
        if self.minio:
            command = [self.minio, "server", self.folder, "--address", f"127.0.0.1:{self.port}"]
        else:
            command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        settings = {
            "MINIO_ROOT_USER": self.variables["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.variables["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
        }
        self.process = subprocess.Popen(
            command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"the S3 server did not start: {command}")

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def stop(self):
        self.process.kill()
        self.process.wait()
