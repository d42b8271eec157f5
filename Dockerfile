# The worker and the dashboard. Build on it to add the toolchains that your projects need.
FROM python:3.12-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap curl git git-lfs openssh-client ripgrep \
    && rm -rf /var/lib/apt/lists/*

# Its own environment stays off PATH, or every sandbox would take that Python for the project's.
RUN --mount=type=bind,target=/src \
    python -m venv /opt/nightcrew \
    && /opt/nightcrew/bin/pip install --no-cache-dir --constraint /src/constraints.txt \
        "/src[mcp,notify,otel,postgres]" \
    && ln -s /opt/nightcrew/bin/nightcrew /usr/local/bin/nightcrew

# It must be the user who owns the mounted repositories, or git will not touch them.
ARG UID=1000
RUN useradd --uid "$UID" --create-home --home-dir /var/lib/nightcrew nightcrew
USER nightcrew
ENV NIGHTCREW_HOME=/var/lib/nightcrew/state
RUN mkdir -m 700 "$NIGHTCREW_HOME"
WORKDIR /var/lib/nightcrew

CMD ["nightcrew", "worker", "--health", "9000", "--metrics", "0.0.0.0:9464"]
