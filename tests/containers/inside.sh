#!/usr/bin/env bash
# inside.sh JOB FRAMEWORKS: one job of run.sh, as the first process of a container.
set -euo pipefail
echo "# $1, as the user $(id -u)"
touba=$HOME/venv/bin/touba

# A client that knows of no proxy reaches a listed name, and makes a Unix socket.
reach_a_host() {
  python3 -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 &
  for _ in {1..200}; do
    if (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; then break; else sleep 0.05; fi
  done
  TOUBA_MAX_LANDLOCK_ABI=4 "$touba" exec --allow-host a.localhost:8000 -- python3 -c '
import socket
socket.socket(socket.AF_UNIX)
client = socket.create_connection(("a.localhost", 8000))
client.send(b"GET / HTTP/1.0\r\n\r\n")
assert client.recv(4) == b"HTTP"'
}

case $1 in
  install)
    python3 -m venv venv
    venv/bin/pip install --quiet --no-index /opt/dist/*.whl
    ;;
  refused)
    { "$touba" exec -- true 2>&1 || true; } | grep -E 'container-seccomp.*TOUBA_MECHANISM=seccomp-landlock'
    ;;
  with-namespaces)
    "$touba" probe | grep -E 'FAIL|remedy|can confine'
    reach_a_host
    ;;
  without-namespaces)
    export TOUBA_MECHANISM=seccomp-landlock TOUBA_MAX_LANDLOCK_ABI=4
    "$touba" probe | grep -E 'FAIL|remedy|can confine'
    reach_a_host
    # The framework comes after the wheel on the search path.
    echo "$2"/venv/lib/python3*/site-packages >"$(echo venv/lib/python3*/site-packages)/frameworks.pth"
    venv/bin/python -m pytest -p no:cacheprovider /opt/test_pydantic_ai.py
    ;;
  promises)
    mkdir -p suite/deps
    cp venv/bin/touba{,-sandbox} suite
    cp /opt/suite suite/deps
    # Root runs them as each account, and in each mode.
    [ "$(id -u)" = 0 ] || export TOUBA_TEST_ABI=4
    TOUBA_TEST_WITHOUT_NAMESPACES=1 RUST_TEST_THREADS=4 suite/deps/suite --quiet promises:: without_namespaces::
    ;;
esac
