# Targets: build, test, lint, e2e, bench, install, uninstall; packaging/packages.mk adds the rest.

CARGO ?= cargo
CARGO_TARGET_DIR ?= target
# A Rust target to cross-compile for, such as aarch64-unknown-linux-gnu.
TARGET ?=
BINARY ?= $(CARGO_TARGET_DIR)/$(if $(TARGET),$(TARGET)/)release/kubelet-guard
STAGE = $(abspath $(CARGO_TARGET_DIR))/stage

# The flag goes to the last step alone: procedural macros cannot be linked statically.
.PHONY: build
build:
	$(CARGO) rustc --locked --release $(if $(TARGET),--target $(TARGET)) --bin kubelet-guard \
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
