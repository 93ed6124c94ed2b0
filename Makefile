# Every target does its own set-up. Compiling is done as you; only what needs root goes through sudo.

DATA_DIR ?= /var/lib/stint
LISTEN ?= 127.0.0.1:7420
# The build that the black-box tests run: debug, which checks arithmetic and compiles sooner, or release.
PROFILE ?= debug
# The black-box tests mostly wait, so more of them than there are cores can run at once.
WORKERS ?= 3
# The boundaries that get the whole black-box suite, and those that get only its subset.
ON ?= --boundary container --subset gvisor --subset microvm
# The soak's length, and how many of its turns are under way on average.
MINUTES ?= 30
PACE ?= 0.5
# For the soak and for schemathesis.
SEED ?= 1
FUZZ_SECONDS ?= 180

# What `make test-cluster` runs through a host that owns no sandbox.
THROUGH_A_HOST = $(addprefix tests/,functional state files interpreter previews mcp_server compat sdk)

export PATH := $(PATH):$(HOME)/.cargo/bin
export STINT_BIN = $(CURDIR)/target/$(PROFILE)/stint

CARGO_BUILD = cargo build --locked --target-dir target
CARGO_BUILD_TESTED = $(CARGO_BUILD) --profile $(PROFILE:debug=dev)
# -B keeps root's files out of the checkout.
PYTHON_AS_ROOT = scripts/as-root .venv/bin/python -B
TEST_MODULE = scripts/as-root env PYTHONPATH=tests .venv/bin/python -B -m

.PHONY: test-cluster test-cgroup-v2 build dist run test lint test-rust test-black-box test-all humaneval bench
.PHONY: soak test-schema fuzz
.NOTPARALLEL:

build:
	@scripts/setup compiler
	$(CARGO_BUILD) --release

dist:
	@scripts/setup compiler dist
	$(CARGO_BUILD) --release
	@scripts/dist.sh target/release/stint target/dist

run:
	@scripts/setup host compiler
	$(CARGO_BUILD) --release
	@scripts/criu.sh >/dev/null || echo "warning: without CRIU, paused sandboxes stay in memory and cannot be forked." >&2
	@scripts/runsc.sh >/dev/null || echo "warning: without runsc, there is no gvisor boundary." >&2
	@scripts/microvm.sh >/dev/null || echo "warning: without QEMU and a guest kernel, there is no microvm boundary." >&2
	@scripts/start target/release/stint "$(DATA_DIR)" "$(LISTEN)"

test:
	@scripts/setup host compiler dist linters python node browser postgres
	@$(MAKE) --no-print-directory lint test-rust test-black-box

lint:
	@scripts/setup compiler linters python node
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	npm run --silent lint
	npm run --silent typecheck
	npm run --silent check-dist --workspace console
	shellcheck .ci/run scripts/* deploy/*.sh deploy/debian/p* tests/cgroup_v2/*.sh crates/stint-api/src/routes/interpreter/programs/*sh
	shellcheck --shell=sh crates/stint-image/src/*.sh
	cargo clippy --locked --workspace --all-targets -- -D warnings

# The guest's tests make namespaces, so test programs run as root.
test-rust:
	@scripts/setup compiler postgres
	@scripts/criu.sh >/dev/null
	cargo test --locked --workspace --config 'target."cfg(unix)".runner = ["$(CURDIR)/scripts/as-root"]'

test-black-box:
	@scripts/setup host compiler dist python node browser
	@scripts/criu.sh >/dev/null
	@scripts/runsc.sh >/dev/null
	@scripts/microvm.sh >/dev/null
	$(CARGO_BUILD_TESTED)
	$(PYTHON_AS_ROOT) -m pytest -p no:cacheprovider --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(ON) $(ARGS)

test-all:
	@$(MAKE) --no-print-directory test ON="--boundary container --boundary gvisor --boundary microvm"

test-cgroup-v2:
	@scripts/setup host compiler python
	@scripts/criu.sh >/dev/null
	@scripts/microvm.sh >/dev/null
	$(CARGO_BUILD_TESTED)
	scripts/as-root scripts/cgroup-v2.sh $(STINT_BIN) $(ARGS)

soak:
	@scripts/setup host compiler python
	@scripts/criu.sh >/dev/null
	@scripts/runsc.sh >/dev/null
	@scripts/microvm.sh >/dev/null
	$(CARGO_BUILD_TESTED)
	$(TEST_MODULE) soak --minutes $(MINUTES) --pace $(PACE) --seed $(SEED)

test-schema:
	@scripts/setup host compiler python schemathesis
	@scripts/criu.sh >/dev/null
	$(CARGO_BUILD_TESTED)
	$(TEST_MODULE) schema --seed $(SEED) $(ARGS)

fuzz:
	@scripts/setup compiler fuzzer
	mkdir -p fuzz/corpus
	cd fuzz && cargo run --release --target-dir target --target "$$(rustc --print host-tuple)" -- corpus seeds \
		-max_total_time=$(FUZZ_SECONDS) -max_len=8192 -timeout=20 -artifact_prefix=target/ -print_final_stats=1

# The cluster's own tests, and then the SDK's suite through a host that owns no sandbox.
test-cluster:
	@scripts/setup postgres
	@$(MAKE) --no-print-directory test-black-box ON="--cluster" ARGS="$(or $(ARGS),tests/cluster $(THROUGH_A_HOST))"

humaneval:
	$(if $(FILE),,$(error Name the tasks: make humaneval FILE=HumanEval.jsonl.gz))
	@scripts/setup host compiler python
	$(CARGO_BUILD_TESTED)
	$(PYTHON_AS_ROOT) tests/humaneval.py "$(FILE)"

bench:
	@scripts/setup host compiler peers
	@scripts/criu.sh >/dev/null
	@scripts/runsc.sh >/dev/null
	@scripts/microvm.sh >/dev/null
	$(CARGO_BUILD) --release
	$(CARGO_BUILD) --release --package stint-bench
	scripts/as-root target/release/stint-bench --stint target/release/stint $(ARGS)
