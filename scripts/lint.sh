#!/usr/bin/env bash
# Runs every linter, with warnings denied. Those for Python and JavaScript are installed beneath target/.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=target/lint
if [ ! -x $tools/python/bin/mypy ]; then
  python3 -m venv $tools/python
  $tools/python/bin/pip install --quiet 'ruff==0.14.*' 'mypy==1.18.*'
fi
if [ ! -x $tools/node_modules/.bin/openapi-typescript ]; then
  npm install --silent --prefix $tools eslint@9 @eslint/js@9 globals@16 typescript@5 @types/node@18 \
    openapi-typescript@7 prettier@3
fi

cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- --deny warnings
git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
$tools/python/bin/ruff check --no-cache .
$tools/python/bin/ruff format --no-cache --check .
MYPYPATH=sdk/python/src $tools/python/bin/mypy --strict --cache-dir $tools/mypy runners supervisor/runs/template packaging
# The adapters, the examples and the author are checked against their frameworks.
frameworks=$(tests/frameworks/install.sh)
$tools/python/bin/mypy --strict --cache-dir $tools/mypy-sdk --python-executable "$frameworks/venv/bin/python" sdk/python/src \
  examples supervisor/studio/openai_author.py
$tools/python/bin/mypy --strict --cache-dir $tools/mypy tests/field
$tools/python/bin/mypy --strict --cache-dir $tools/mypy tests/agents
NODE_PATH=$tools/node_modules $tools/node_modules/.bin/eslint --max-warnings 0 .
$tools/node_modules/.bin/tsc --noEmit --strict --allowJs --checkJs --target es2022 --module nodenext \
  --typeRoots $tools/node_modules/@types --types node sdk/js/src/{index,inside}.js

# Studio's pages are checked against the types of its OpenAPI document.
$tools/node_modules/.bin/prettier --log-level warn --print-width 120 --check 'supervisor/studio/pages/*.js'
$tools/node_modules/.bin/openapi-typescript contracts/studio.openapi.json --output $tools/studio-api.d.ts >/dev/null
$tools/node_modules/.bin/tsc --project supervisor/studio/tsconfig.json
