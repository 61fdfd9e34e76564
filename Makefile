.PHONY: demo test test-slow test-frameworks test-network test-conda test-release test-field test-advice test-agents test-bwrap-0.8 test-kernels test-install test-containers test-dist test-aarch64 dist fuzz bench soak lint deny contracts

demo:
	@scripts/install-missing.sh bwrap python3 node
	cargo build --release --locked -p touba -p touba-sandbox
	@examples/demo.sh

TEST_NEEDS = bwrap system-python system-node npm cc git go unshare openssl curl chromium pgrep
GUEST_NEEDS = qemu-system-x86_64 cpio mke2fs mmdebstrap fakeroot dpkg-shlibdeps
DIST_NEEDS = system-python npm dpkg-shlibdeps rpmbuild

# What the tests below would each install when their turn came.
.PHONY: downloads test-build
downloads:
	@scripts/install-missing.sh $(TEST_NEEDS) $(GUEST_NEEDS) $(DIST_NEEDS) lintian shellcheck ip ssh runc
	@tests/install-packages.sh && tests/install-packages.sh conda
	@tests/kernels/run.sh fetch
	@tests/frameworks/install.sh
	@tests/network/install.sh

# Tests spend much of their time waiting, so on a small machine each core gets two. A larger count is left to cargo,
# which unlike nproc knows of a container's CPU quota.
CORES := $(shell nproc)
ifneq ($(filter 1 2 3 4,$(CORES)),)
export RUST_TEST_THREADS ?= $(shell expr 2 '*' $(CORES))
endif

test-build:
	@scripts/install-missing.sh $(TEST_NEEDS)
	@tests/install-packages.sh
	cargo build --workspace --locked --all-targets

# Tests that spend their time in other people's programs, or that kill Touba over and over. Each word is part of a
# test's name. `make test-slow` runs exactly those that `make test` leaves out.
BROWSER = studio::browser:: studio::operator:: studio::presses::
THIRD_PARTY = toolchains:: tools::hook_managers:: real_clients _client_finds_
CRASH_LOOPS = runs::crashes::sigkill_at_ studio::crashes::a_kill_ tools::crashes::a_kill_ undo::crashes::a_kill_
SLOW = $(BROWSER) $(THIRD_PARTY) $(CRASH_LOOPS)

test: test-build
	cargo test --workspace --locked -- $(addprefix --skip ,$(SLOW))

test-slow: test-build
	cargo test --workspace --locked -- $(SLOW)

test-frameworks: test-build
	@scripts/install-missing.sh ip
	tests/frameworks/run.sh target/debug

# These two need micromamba.
test-network: test-build
	@scripts/install-missing.sh ip ssh
	tests/network/run.sh target/debug

test-conda: test-build
	@tests/install-packages.sh conda
	cargo test --workspace --locked --test suite -- --ignored conda

test-release: test-field test-advice test-agents test-dist test-aarch64

# Real programs, bare and confined. Needs Debian 12 and micromamba. FIELD takes entries' names, or --write.
.PHONY: field-build
field-build:
	@scripts/install-missing.sh bwrap system-python system-node npm unshare
	@/usr/bin/python3 tests/field/install.py $(filter-out -%,$(FIELD))
	cargo build --locked -p touba -p touba-sandbox

test-field: field-build
	/usr/bin/python3 tests/field/run.py target/debug $(FIELD)
	/usr/bin/python3 tests/field/run.py target/debug --without-namespaces $(filter-out -%,$(FIELD))

test-advice: field-build
	/usr/bin/python3 tests/field/advice.py target/debug $(filter-out -%,$(FIELD))

test-agents:
	@scripts/install-missing.sh bwrap system-python system-node npm unshare curl git ip openssl tmux
	@/usr/bin/python3 tests/agents/install.py
	cargo build --locked -p touba -p touba-sandbox
	/usr/bin/python3 tests/agents/run.py target/debug

# Slow tests of what the supervisor does with outcomes, on which bubblewrap's version has no bearing.
ABOVE_THE_SANDBOX = runs::crashes runs::approval runs::journal runs::budgets runs::admission mixed_concurrent sdks:: \
	tools::files tools::crashes tools::mcp tools::planned tools::review tools::settings random_ real_clients learn:: studio:: faults:: undo:: manual::each_recipe

# These two take their packages from Debian 12.
test-bwrap-0.8: test-build
	tests/kernels/unpack.sh bubblewrap 0.8 target/bwrap-0.8
	TOUBA_TEST_ABI=4 tests/kernels/with-bwrap.sh target/bwrap-0.8/usr/bin/bwrap \
		cargo test --workspace --locked --test suite -- $(addprefix --skip ,$(ABOVE_THE_SANDBOX))

test-kernels: test-build
	@scripts/install-missing.sh $(GUEST_NEEDS)
	tests/kernels/run.sh

# The guests' build is quicker to make. PROFILE=release tests the one that ships.
PROFILE = emulated
test-install:
	@scripts/install-missing.sh $(DIST_NEEDS) bwrap lintian cpio
	cargo build --profile $(PROFILE) --locked -p touba -p touba-sandbox
	tests/bundles.sh target/$(PROFILE)
	tests/install.sh $(PROFILE)

# This needs root, for runc, and takes Docker's seccomp profile from Debian 12.
test-containers: test-build
	@scripts/install-missing.sh $(DIST_NEEDS) runc ip ssh
	cargo build --profile $(PROFILE) --locked -p touba -p touba-sandbox
	tests/containers/run.sh target/$(PROFILE)
	MECHANISM=seccomp-landlock tests/network/run.sh target/debug

# Writes the wheel, the npm packages, the tarball, the deb and the rpm to target/dist, for glibc 2.28 and later. For
# another architecture than this machine's, as with ARCH=aarch64, it writes the first two.
ARCH = $(shell uname -m)
PORTABLE = target/$(ARCH)-unknown-linux-gnu/release
dist:
	@scripts/install-missing.sh $(DIST_NEEDS)
	packaging/portable.sh $(ARCH) release
	packaging/bundles.sh $(PORTABLE) target/dist
	[ $(ARCH) != $$(uname -m) ] || packaging/dist.sh $(PORTABLE) target/dist

# The wheel that ships, in a container too.
test-dist: test-build dist
	@scripts/install-missing.sh runc
	target/portable/zig/bin/auditwheel show target/dist/*$(ARCH).whl | grep -E '"manylinux_2_(1[0-9]|2[0-8])_'
	tests/bundles.sh $(PORTABLE)
	tests/containers/run.sh $(PORTABLE) default

test-aarch64:
	@scripts/install-missing.sh $(DIST_NEEDS) $(GUEST_NEEDS) qemu-system-aarch64
	tests/kernels/aarch64.sh

FUZZ_SECONDS = 600
fuzz:
	@scripts/install-missing.sh bwrap c++
	tests/fuzz/run.sh $(FUZZ_SECONDS)

# Writes docs/performance.md. It installs firejail, which is setuid, as a peer to compare with.
bench:
	@scripts/install-missing.sh bwrap system-python system-node npm curl ip unshare
	@tests/bench/install-peers.sh /var/tmp/touba-bench-peers-$$(id -u)
	cargo build --release --locked -p touba -p touba-sandbox
	/usr/bin/python3 tests/bench/speed.py target/release /var/tmp/touba-bench-peers-$$(id -u) docs
	/usr/bin/python3 tests/bench/targets.py target/release /var/tmp/touba-bench-peers-$$(id -u)
	/usr/bin/python3 tests/bench/runs.py target/release
	/usr/bin/python3 tests/bench/studio.py target/release
	/usr/bin/python3 tests/bench/network.py target/release $$(tests/network/install.sh)
	/usr/bin/python3 tests/bench/undo.py target/release
	/usr/bin/python3 tests/bench/mechanisms.py target/release
	PYTHONPATH=$(CURDIR)/sdk/python/src /var/tmp/touba-bench-peers-$$(id -u)/jupyter/bin/python tests/bench/lasting.py target/release
	/usr/bin/python3 tests/bench/tools.py target/release /var/tmp/touba-bench-peers-$$(id -u)

# Makes so many mixed calls through one server, and fails if it has kept anything of them.
SOAK_CALLS = 1000000
soak:
	@scripts/install-missing.sh bwrap system-python system-node
	cargo build --release --locked -p touba -p touba-sandbox
	/usr/bin/python3 tests/bench/soak.py target/release $(SOAK_CALLS)

lint:
	@scripts/install-missing.sh system-python node npm shellcheck
	scripts/lint.sh

deny:
	scripts/deny.sh

# Writes the schemas in contracts/ from the types, and the SDKs' options from their table.
contracts:
	TOUBA_WRITE_CONTRACTS=1 cargo test --locked -p touba --test contracts
