"""What Temporal's SDK reports of itself: its metrics, and the log of its Rust core."""

import logging

from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)

from nightcrew.core.errors import Unavailable
from nightcrew.service.worker.options import Address

# It warns at each connection through a proxy, which the embedded server's unix socket counts as.
_QUIET = "temporal_sdk_bridge::client=ERROR"
_runtime: Runtime | None = None


def runtime() -> Runtime:
    """The SDK's runtime. In a command it logs nothing, which would mix with JSON output."""
    global _runtime
    _runtime = _runtime or Runtime(telemetry=TelemetryConfig(logging=None))
    return _runtime


def start_telemetry(metrics: Address | None) -> None:
    """Call this before any client connects."""
    global _runtime
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"), append_target_to_name=False)
    log = LoggingConfig(f"{TelemetryFilter('WARN', 'ERROR').formatted()},{_QUIET}", forwarding)
    prometheus = PrometheusConfig(str(metrics)) if metrics else None
    try:
        _runtime = Runtime(telemetry=TelemetryConfig(logging=log, metrics=prometheus))
    except (RuntimeError, ValueError) as error:
        raise Unavailable(f"Cannot serve --metrics on {metrics}: {error}") from None
    Runtime.set_default(_runtime)
