"""An agent's liveness and readiness, and the HTTP server for them and for the metrics."""

import socket
import threading
import time
from collections.abc import Iterable
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import Gauge, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from streamsel.errors import StreamselError


class Health:
    """Liveness fails after `timeout` seconds without a heartbeat.

    Readiness also fails while a component reports an error.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._last_heartbeat_time = time.monotonic()
        self._component_errors: dict[str, str | None] = {
            "group": "The process has not joined its consumer group."
        }

    def record_heartbeat(self) -> None:
        """Record that the processing thread is not blocked."""
        self._last_heartbeat_time = time.monotonic()

    def set_component_error(self, component: str, error: str | None) -> None:
        """Set the error message of `component`, or clear it with None."""
        # Copy on write, because the HTTP server's threads iterate over the dictionary.
        self._component_errors = self._component_errors | {component: error}

    def get_liveness_error(self) -> str | None:
        """Return the reason why the process is not live, or None if it is."""
        elapsed = time.monotonic() - self._last_heartbeat_time
        if elapsed > self._timeout:
            return f"No heartbeat for {elapsed:.0f} s; the timeout is {self._timeout:g} s."
        return None

    def get_readiness_error(self) -> str | None:
        """Return the first reason why the process is not ready, or None if it is."""
        component_errors = filter(None, self._component_errors.values())
        return self.get_liveness_error() or next(component_errors, None)


def start_http_server(health: Health, host: str, port: int) -> None:
    """Serve `/metrics`, `/healthz` and `/readyz` from a background thread."""
    ready_gauge = Gauge("streamsel_ready", "1 while the agent is ready, otherwise 0.")
    ready_gauge.set_function(lambda: health.get_readiness_error() is None)
    metrics_app = make_wsgi_app()
    probes = {"/healthz": health.get_liveness_error, "/readyz": health.get_readiness_error}

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        probe = probes.get(environ["PATH_INFO"])
        if probe is None:
            return list(metrics_app(environ, start_response))
        error = probe()
        status = "503 Service Unavailable" if error else "200 OK"
        start_response(status, [("Content-Type", "text/plain")])
        return [f"{error or 'ok'}\n".encode()]

    server_class = _Ipv6Server if ":" in host else ThreadingWSGIServer
    try:
        server = make_server(host, port, handle_request, server_class, _SilentRequestHandler)
    except OSError as error:
        raise StreamselError(
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. Pass another --metrics-port."
        ) from error
    threading.Thread(target=server.serve_forever, daemon=True).start()


class _Ipv6Server(ThreadingWSGIServer):
    address_family = socket.AF_INET6


class _SilentRequestHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: object) -> None:
        """Do not log scrapes and probes."""
