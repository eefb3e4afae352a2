# Targets: build, test, lint, e2e, bench, install, uninstall; packaging/packages.mk adds the rest.

CARGO ?= cargo
CARGO_TARGET_DIR ?= target
# A Rust target to cross-compile for, such as aarch64-unknown-linux-gnu.
TARGET ?=
BINARY ?= $(CARGO_TARGET_DIR)/$(if $(TARGET),$(TARGET)/)release/kubelet-guard
STAGE = $(abspath $(CARGO_TARGET_DIR))/stage

# Nothing unwinds in a release build, and its bytes should not depend on the builder's home.
RELEASE_FLAGS = -C force-unwind-tables=no --remap-path-prefix $(or $(CARGO_HOME),$(HOME)/.cargo)=cargo

# The static flag goes to the last step alone: procedural macros cannot be linked statically.
.PHONY: build
build:
	RUSTFLAGS='$(RELEASE_FLAGS) $(RUSTFLAGS)' $(CARGO) rustc --locked --release $(if $(TARGET),--target $(TARGET)) --bin kubelet-guard \
		-- -C target-feature=+crt-static

$(BINARY):
	$(MAKE) build

.PHONY: test
test:
	$(CARGO) test --locked

.PHONY: lint
lint:
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	git grep -lE '^(#!.*(/| )(ba)?sh$$|# shellcheck shell=)' | xargs shellcheck -x

.PHONY: stage
stage: build
	rm -rf $(STAGE)
	$(MAKE) install DESTDIR=$(STAGE)

# CASE is a name or a pattern from `tests/e2e/run --list`.
.PHONY: e2e
e2e: stage
	GUARD_STAGE=$(STAGE) tests/e2e/run $(if $(CASE),'$(CASE)')

.PHONY: bench
bench: stage
	GUARD_STAGE=$(STAGE) bench/run

include packaging/install.mk
-include packaging/packages.mk
