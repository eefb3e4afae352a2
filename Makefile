# Targets: build, test, lint, lint-crates, audit, mutants, smoke, e2e, bench, install, uninstall.
# packaging/packages.mk adds the rest.

CARGO ?= cargo
CARGO_TARGET_DIR ?= target
# A Rust target to cross-compile for, such as aarch64-unknown-linux-gnu.
TARGET ?=
BINARY ?= $(CARGO_TARGET_DIR)/$(if $(TARGET),$(TARGET)/)release/kubelet-guard
STAGE = $(abspath $(CARGO_TARGET_DIR))/stage

# These go to the last step alone, since procedural macros cannot be linked statically.
LINK_FLAGS = -C target-feature=+crt-static -C relocation-model=static
# The bytes should not depend on the builder's home.
PATH_FLAGS = --remap-path-prefix $(or $(CARGO_HOME),$(HOME)/.cargo)=cargo

# $(call compile,OPTIONS FOR CARGO)
compile = RUSTFLAGS='$(PATH_FLAGS) $(RUSTFLAGS)' $(CARGO) rustc --locked $(1) \
	$(if $(TARGET),--target $(TARGET)) --bin kubelet-guard -- $(LINK_FLAGS)

.PHONY: build
build:
	$(call compile,--release)

$(BINARY):
	$(MAKE) build

.PHONY: test
test:
	$(CARGO) test --locked --all-features

.PHONY: lint
lint:
	$(CARGO) fmt --check
	$(CARGO) clippy --locked -- -D warnings
	$(CARGO) clippy --locked --all-targets --all-features -- -D warnings
	git grep -lE '^(#!.*(/| )(ba)?sh$$|# shellcheck shell=)' | xargs shellcheck -x

# Both need cargo-deny. audit also downloads the RustSec database.
.PHONY: lint-crates
lint-crates:
	$(CARGO) deny --locked check --hide-inclusion-graph licenses bans sources

.PHONY: audit
audit:
	$(CARGO) deny --locked check advisories

# Needs cargo-mutants. The limits end a mutant that loops or allocates for ever.
.PHONY: mutants
mutants:
	ulimit -t 600 && ulimit -d 6000000 && $(CARGO) mutants --output $(CARGO_TARGET_DIR) $(MUTANTS)

.PHONY: stage
stage: build
	rm -rf $(STAGE)
	$(MAKE) install DESTDIR=$(STAGE)

# CASE is a name or a pattern from `tests/e2e/run --list`.
.PHONY: e2e
e2e: stage image
	GUARD_STAGE=$(STAGE) GUARD_IMAGE=$(abspath $(IMAGE)) tests/e2e/run $(if $(CASE),'$(CASE)')

# Two guests, which show each kind of fault without the guard and then with it.
.PHONY: smoke
smoke: stage
	GUARD_STAGE=$(STAGE) tests/e2e/run --again 'smoke-*'

.PHONY: bench
bench: stage
	GUARD_STAGE=$(STAGE) bench/run

include packaging/install.mk
-include packaging/packages.mk
