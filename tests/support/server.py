"""A real server on a loopback port, in a thread or in a subprocess."""

import json
import queue
import re
import subprocess
import sys
import threading
import time

import httpx2

from handrail import Actor
from handrail.ledger.db.database import Ledger
from handrail.server import serve
from handrail.server.auth import tokens


def wait_until(condition, timeout=20):
    """Return the first truthy result of `condition`, failing after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was not met within {timeout} s."
        time.sleep(0.02)
    return result


class Client:
    def __init__(self, http, url, token):
        self._http, self.url, self.token = http, url, token

    def request(self, method, path, headers=(), **options):
        default_headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return self._http.request(
            method, self.url + path, headers=default_headers | dict(headers), **options
        )

    def get(self, path, **params):
        return self.request("GET", path, params=params or None)

    def post(self, path, key=None, **body):
        headers = {"Idempotency-Key": key} if key else {}
        return self.request("POST", path, headers, json=body or None)

    def refund(self, amount, order="A1", **fields):
        args = {"order_id": order, "amount": amount, "reason": "dented"}
        return self.post("/v1/calls", action="refund", args=args, **fields)


class RunningServer:
    url: str

    def __init__(self, db):
        self.ledger = Ledger(db)
        limits = httpx2.Limits(max_connections=None)
        self.http = httpx2.Client(timeout=60, trust_env=False, verify=False, limits=limits)

    def create_token(self, actor_spec, **options):
        return tokens.create_token(self.ledger, Actor.parse(actor_spec), **options)

    def create_client(self, actor_spec=None, *, token=None, **options):
        return Client(
            self.http, self.url, self.create_token(actor_spec, **options) if actor_spec else token
        )

    def create_invitation(self, actor_spec):
        return tokens.build_invitation_link(
            self.url, tokens.create_invitation(self.ledger, Actor.parse(actor_spec))
        )

    def _disconnect(self):
        self.http.close()
        self.ledger.close()


class InThread(RunningServer):
    def __init__(self, policy, db, **options):
        super().__init__(db)
        ready = queue.Queue()

        def run_server():
            try:
                serve(policy, db, port=0, on_ready=ready.put, **options)
            except BaseException as error:
                ready.put(error)

        self._thread = threading.Thread(target=run_server, daemon=True)
        self._thread.start()
        self.state = ready.get(timeout=60)
        if isinstance(self.state, BaseException):
            raise self.state
        self.url = self.state.local_url

    def stop(self):
        self._disconnect()
        self.state.stopping.set()
        self._thread.join(30)
        assert not self._thread.is_alive()


class InSubprocess(RunningServer):
    def __init__(self, policy, db, *arguments, env=None):
        super().__init__(db)
        self._log = policy.with_name(f"server-{time.monotonic_ns()}.log")
        command = [sys.executable, "-m", "handrail", "serve", "--port", "0", "--db", db]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--policy", policy, *arguments],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=env,
            )

    def wait_until_started(self):
        line = self.process.stdout.readline()
        assert "serving" in line, self._log.read_text()
        self.url = re.search(r"http\S+", line)[0]
        return self

    @property
    def log(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    def stop(self):
        self._disconnect()
        self.process.kill()
        self.process.communicate()
