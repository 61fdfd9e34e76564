#!/usr/bin/env bash
# run.sh SECONDS [TARGET…]: fuzzes each target for so long, two at a time, with no network but a loopback of its own.
# An input that fails is left in target/fuzz/found. Once it is fixed, it belongs in tests/fuzz/inputs.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=$1 work=$PWD/target/fuzz
shift
[ $# -gt 0 ] || set -- tests/fuzz/inputs/*

command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
# Sanitizers need a nightly compiler, and none of this code is unsafe.
CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_STRIP=false \
  cargo fuzz build --sanitizer none --debug-assertions --codegen-units 16 --features libfuzzer \
  --fuzz-dir tests/fuzz --target-dir "$work"

fuzz() {
  local name=${1##*/}
  mkdir -p "$work/corpus/$name" "$work/found"
  if bwrap --dev-bind / / --tmpfs /dev/shm --setenv TMPDIR /dev/shm --unshare-net \
    "$work"/*/release/"$name" -max_total_time="$seconds" -timeout=30 -artifact_prefix="$work/found/$name-" \
    "$work/corpus/$name" "tests/fuzz/inputs/$name" 2>"$work/$name.log"; then
    echo "$name: $(tail -n 1 "$work/$name.log")"
  else
    echo "$name FAILED: see $work/$name.log" && return 1
  fi
}
export -f fuzz
export seconds work
# shellcheck disable=SC2016
printf '%s\n' "$@" | xargs -P 2 -I {} bash -c 'fuzz "$1"' - {}
