"""What Temporal's SDK reports of itself: its metrics, and the log of its Rust core."""

import logging

from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
)

from nightcrew.core.errors import Unavailable
from nightcrew.service.options import Address


def start_telemetry(metrics: Address | None) -> None:
    """Call this before any client connects."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"), append_target_to_name=False)
    log = LoggingConfig(LoggingConfig.default.filter, forwarding)
    prometheus = PrometheusConfig(str(metrics)) if metrics else None
    try:
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=log, metrics=prometheus)))
    except (RuntimeError, ValueError) as error:
        raise Unavailable(f"Cannot serve --metrics on {metrics}: {error}") from None
