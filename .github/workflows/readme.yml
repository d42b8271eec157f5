name: The README's commands

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  readme:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Prepare Ubuntu
        if: runner.os == 'Linux'
        # A user needs only the profile that `doctor` prints. The tests also run `unshare`.
        run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends git-lfs socat

      - name: Prepare macOS
        if: runner.os == 'macOS'
        # The tests' scripted agents use GNU's `sed -i`, `timeout` and `cat -E`. The demo does not.
        run: brew install git-lfs temporal gnu-sed coreutils

      - run: make demo

      - name: Put Chromium on PATH
        # Ubuntu's own is a snap. Playwright fetches one for both platforms.
        run: |
          .venv/bin/playwright install --with-deps --no-shell chromium
          browser=$(.venv/bin/python -c 'from playwright.sync_api import sync_playwright
          with sync_playwright() as p: print(p.chromium.executable_path)')
          mkdir "$RUNNER_TEMP/bin"
          printf '#!/bin/sh\nexec "%s" "$@"\n' "$browser" > "$RUNNER_TEMP/bin/chromium"
          chmod +x "$RUNNER_TEMP/bin/chromium"
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"

      - name: Put GNU's tools, and a setsid, on PATH
        if: runner.os == 'macOS'
        run: |
          for formula in gnu-sed coreutils; do
            echo "$(brew --prefix "$formula")/libexec/gnubin" >> "$GITHUB_PATH"
          done
          printf '#!/usr/bin/perl\nuse POSIX; setsid; exec @ARGV;\n' > "$RUNNER_TEMP/bin/setsid"
          chmod +x "$RUNNER_TEMP/bin/setsid"

      - run: make test
