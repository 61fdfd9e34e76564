.PHONY: demo test lint contracts

demo:
	@scripts/install-missing.sh bwrap python3 node
	cargo build --release --locked -p touba -p touba-sandbox
	@examples/demo.sh

test:
	@scripts/install-missing.sh bwrap system-python system-node cc unshare
	cargo build --workspace --locked
	cargo test --workspace --locked

lint:
	@scripts/install-missing.sh system-python node npm shellcheck
	scripts/lint.sh

# Writes the schemas in contracts/ from the types.
contracts:
	TOUBA_WRITE_CONTRACTS=1 cargo test --locked -p touba --test contracts
