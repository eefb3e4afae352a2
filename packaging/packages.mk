# deb, rpm, dist, image, release, sign and lint-packages. The same binary and commit give the same bytes.

VERSION ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
RELEASE ?= 1
MAINTAINER ?= Kubeletguard maintainers <maintainers@users.noreply.kubeletguard.example>
# The GnuPG key that signs SHA256SUMS, by fingerprint.
SIGNING_KEY ?=
DISTDIR ?= $(CARGO_TARGET_DIR)/dist
# Where the tarball's units expect it to be unpacked.
DIST_PREFIX ?= /opt/kubelet-guard
# Outside a checkout, `git archive` has given every file the commit's time.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || stat -c %Y Cargo.toml)

MACHINE = $(if $(TARGET),$(firstword $(subst -, ,$(TARGET))),$(shell uname -m))
DEB_MACHINE = $(patsubst x86_64,amd64,$(patsubst aarch64,arm64,$(MACHINE)))
DEB = $(DISTDIR)/kubelet-guard_$(VERSION)-$(RELEASE)_$(DEB_MACHINE).deb
RPM = $(DISTDIR)/kubelet-guard-$(VERSION)-$(RELEASE).$(MACHINE).rpm
TARBALL = $(DISTDIR)/kubelet-guard-$(VERSION)-linux-$(MACHINE).tar.gz
IMAGE = $(DISTDIR)/kubelet-guard-$(VERSION)-$(DEB_MACHINE).oci.tar
IMAGE_INDEX = $(DISTDIR)/kubelet-guard-$(VERSION).oci.tar
IMAGE_NAME ?= localhost/kubelet-guard:$(VERSION)
IMAGE_BINARY = $(CARGO_TARGET_DIR)/$(if $(TARGET),$(TARGET)/)image/kubelet-guard
# Each format has a directory of its own, with the files to pack in root/.
WORK = $(abspath $(DISTDIR))/.work

AMD64 = x86_64-unknown-linux-gnu
ARM64 = aarch64-unknown-linux-gnu
ifeq ($(TARGET),$(ARM64))
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER ?= aarch64-linux-gnu-gcc
endif

# A BINARY that is given is packed as it is.
FRESH_BINARY = $(if $(filter file,$(origin BINARY)),build,$(BINARY))

REPRODUCIBLY = umask 022 && export LC_ALL=C TZ=UTC SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) &&
CHECKSUMS = cd $(DISTDIR) && rm -f SHA256SUMS.asc && \
	LC_ALL=C sha256sum kubelet-guard[-_]$(VERSION)[-.]* >SHA256SUMS
FACTS = VERSION='$(VERSION)' RELEASE='$(RELEASE)' MAINTAINER='$(MAINTAINER)'

# $(call lay_out,FORMAT,VARIABLES FOR INSTALL)
lay_out = rm -rf $(WORK)/$(1) && umask 022 && \
	MAKEFLAGS= $(MAKE) -s install DESTDIR=$(WORK)/$(1)/root BINARY=$(BINARY) $(2)

.PHONY: deb
deb: $(FRESH_BINARY)
	$(call lay_out,deb,PREFIX=/usr ZSHDIR=/usr/share/zsh/vendor-completions)
	$(REPRODUCIBLY) $(FACTS) packaging/deb/build $(WORK)/deb $(DEB_MACHINE) $(DEB)

.PHONY: rpm
rpm: $(FRESH_BINARY)
	$(call lay_out,rpm,PREFIX=/usr SETTINGS=/etc/sysconfig/kubelet-guard)
	$(REPRODUCIBLY) $(FACTS) packaging/rpm/build $(WORK)/rpm $(MACHINE) $(RPM)

.PHONY: image
image:
	$(call compile,--profile image --features events)
	mkdir -p $(DISTDIR)
	$(REPRODUCIBLY) packaging/image/build '$(IMAGE_NAME)' $(IMAGE) $(DEB_MACHINE)=$(IMAGE_BINARY)

# The checksums cover the packages too, so it waits for those that are asked for.
.PHONY: dist
dist: $(FRESH_BINARY) $(filter deb rpm image,$(MAKECMDGOALS))
	$(call lay_out,tar,PREFIX=$(DIST_PREFIX) SETTINGS=$(DIST_PREFIX)/share/kubelet-guard/settings)
	install -m 644 LICENSE $(WORK)/tar/root$(DIST_PREFIX)
	$(REPRODUCIBLY) tar -C $(WORK)/tar/root$(dir $(DIST_PREFIX)) --format=ustar --sort=name \
		--owner=0 --group=0 --numeric-owner --mtime=@$(SOURCE_DATE_EPOCH) \
		--use-compress-program='gzip -9n' -cf $(abspath $(TARBALL)) $(notdir $(DIST_PREFIX))
	$(CHECKSUMS)

# Every artefact for both architectures, each with a bill of materials, and one image index.
.PHONY: release
release:
	$(if $(SIGNING_KEY),gpg --list-secret-keys '$(SIGNING_KEY)' >/dev/null)
	$(MAKE) release-of-target TARGET=$(AMD64)
	$(MAKE) release-of-target TARGET=$(ARM64)
	$(REPRODUCIBLY) packaging/image/build '$(IMAGE_NAME)' $(IMAGE_INDEX) \
		amd64=$(CARGO_TARGET_DIR)/$(AMD64)/image/kubelet-guard arm64=$(CARGO_TARGET_DIR)/$(ARM64)/image/kubelet-guard
	$(REPRODUCIBLY) packaging/bill-of-materials all events $(IMAGE_INDEX)
	$(CHECKSUMS)
	$(if $(SIGNING_KEY),$(MAKE) sign,@echo 'SHA256SUMS is not signed: no SIGNING_KEY was given' >&2)

.PHONY: sign
sign:
	gpg --yes --armor --local-user '$(or $(SIGNING_KEY),$(error give SIGNING_KEY=FINGERPRINT))' \
		--detach-sign $(DISTDIR)/SHA256SUMS

.PHONY: release-of-target
release-of-target: deb rpm image dist
	$(REPRODUCIBLY) packaging/bill-of-materials $(TARGET) '' $(DEB) $(RPM) $(TARBALL)
	$(REPRODUCIBLY) packaging/bill-of-materials $(TARGET) events $(IMAGE)

.PHONY: lint-packages
lint-packages: deb rpm
	lintian --fail-on error,warning $(DEB)
	rpmlint --rpmlintrc packaging/rpm/rpmlintrc $(RPM)
	packaging/verify-units $(DEB)
	tests/signature $(BINARY)
	@! grep -q rustls $(BINARY) || { echo 'the packages have the code for Events' >&2 && false; }
	grep -q 'kubelet-guard:$(VERSION)$$' packaging/daemonset.yaml
	grep -q 'newTag: $(VERSION)$$' packaging/kustomization.yaml
	promtool check rules packaging/monitoring/alerts.yml
	promtool test rules packaging/monitoring/alerts.test.yml
