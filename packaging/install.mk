# install and uninstall. Neither reloads systemd nor restarts anything.

PREFIX ?= /usr
UNITDIR ?= $(PREFIX)/lib/systemd/system
# The guard reads this file and /etc/sysconfig/kubelet-guard, whatever the prefix.
SETTINGS ?= /etc/default/kubelet-guard
ZSHDIR ?= $(PREFIX)/share/zsh/site-functions

UNITS = kubelet-guard.service kubelet-guard.timer kubelet-guard-watch.service \
	kubelet.service.d/zz-kubelet-guard.conf
# Each gets the kubelet's drop-in, without the lines for PATH: two units cannot share that file.
LAUNCHERS = $(shell cat systemd/launchers)
HOOKS = $(addsuffix .service.d/zz-kubelet-guard.conf,$(LAUNCHERS))
LINKDIR = $(PREFIX)/lib/kubelet-guard/bin
SHAREDIR = $(PREFIX)/share/kubelet-guard
MANPAGE = $(PREFIX)/share/man/man8/kubelet-guard.8
BASH_COMPLETION = $(PREFIX)/share/bash-completion/completions/kubelet-guard
ZSH_COMPLETION = $(ZSHDIR)/_kubelet-guard
FISH_COMPLETION = $(PREFIX)/share/fish/vendor_completions.d/kubelet-guard.fish

# $(call install_with_prefix,SOURCE,DESTINATION), for a file that names the binary.
install_with_prefix = install -D -m 644 $(1) $(2) && sed -i 's|/usr/bin/|$(PREFIX)/bin/|' $(2)

.PHONY: install
install: $(BINARY)
	install -D -m 755 $(BINARY) $(DESTDIR)$(PREFIX)/bin/kubelet-guard
	install -d $(DESTDIR)$(LINKDIR) $(DESTDIR)/etc/kubelet-guard.d
	ln -sfn ../../../bin/kubelet-guard $(DESTDIR)$(LINKDIR)/systemd-run
	for unit in $(UNITS); do \
		$(call install_with_prefix,systemd/$$unit,$(DESTDIR)$(UNITDIR)/$$unit) || exit; \
	done
	for hook in $(addprefix $(DESTDIR)$(UNITDIR)/,$(HOOKS)); do \
		$(call install_with_prefix,systemd/kubelet.service.d/zz-kubelet-guard.conf,$$hook) && \
		sed -i '/^# The guard passes/,/^$$/d' $$hook || exit; \
	done
	[ -e $(DESTDIR)$(SETTINGS) ] || [ -L $(DESTDIR)$(SETTINGS) ] || \
		install -D -m 644 packaging/settings $(DESTDIR)$(SETTINGS)
	install -D -m 644 packaging/kubelet-guard.8 $(DESTDIR)$(MANPAGE)
	install -D -m 644 packaging/completions/kubelet-guard.bash $(DESTDIR)$(BASH_COMPLETION)
	install -D -m 644 packaging/completions/_kubelet-guard $(DESTDIR)$(ZSH_COMPLETION)
	install -D -m 644 packaging/completions/kubelet-guard.fish $(DESTDIR)$(FISH_COMPLETION)
	install -D -m 755 packaging/entrypoint.sh $(DESTDIR)$(SHAREDIR)/entrypoint.sh
	install -D -m 755 packaging/rke/kubelet $(DESTDIR)$(SHAREDIR)/rke/kubelet
	install -m 644 packaging/report.schema.json packaging/monitoring/alerts.yml $(DESTDIR)$(SHAREDIR)
	$(call install_with_prefix,packaging/monitoring/npd.json,$(DESTDIR)$(SHAREDIR)/npd.json)

# Settings that were edited stay.
.PHONY: uninstall
uninstall:
	rm -f $(addprefix $(DESTDIR)$(UNITDIR)/,$(UNITS) $(HOOKS)) $(DESTDIR)$(PREFIX)/bin/kubelet-guard
	rm -f $(addprefix $(DESTDIR),$(MANPAGE) $(BASH_COMPLETION) $(ZSH_COMPLETION) $(FISH_COMPLETION))
	rm -rf $(DESTDIR)$(PREFIX)/lib/kubelet-guard $(DESTDIR)$(SHAREDIR)
	[ ! -d $(DESTDIR)/etc/kubelet-guard.d ] || rmdir --ignore-fail-on-non-empty $(DESTDIR)/etc/kubelet-guard.d
	! cmp -s packaging/settings $(DESTDIR)$(SETTINGS) || rm $(DESTDIR)$(SETTINGS)
	@[ -n "$(DESTDIR)" ] || echo 'Run systemctl daemon-reload now, or each start of the kubelet logs that the guard is missing.'
