# install and uninstall. Neither reloads systemd nor restarts anything.

PREFIX ?= /usr
UNITDIR ?= $(PREFIX)/lib/systemd/system

UNITS = kubelet-guard.service kubelet-guard.timer kubelet.service.d/zz-kubelet-guard.conf
LINKDIR = $(PREFIX)/lib/kubelet-guard/bin
SHAREDIR = $(PREFIX)/share/kubelet-guard

.PHONY: install
install: $(BINARY)
	install -D -m 755 $(BINARY) $(DESTDIR)$(PREFIX)/bin/kubelet-guard
	install -d $(DESTDIR)$(LINKDIR) $(DESTDIR)$(UNITDIR)/kubelet.service.d
	ln -sfn ../../../bin/kubelet-guard $(DESTDIR)$(LINKDIR)/systemd-run
	for unit in $(UNITS); do \
		sed 's|/usr/bin/|$(PREFIX)/bin/|' systemd/$$unit >$(DESTDIR)$(UNITDIR)/$$unit && \
		chmod 644 $(DESTDIR)$(UNITDIR)/$$unit || exit; \
	done
	install -D -m 755 packaging/entrypoint.sh $(DESTDIR)$(SHAREDIR)/entrypoint.sh
	install -D -m 755 packaging/rke/kubelet $(DESTDIR)$(SHAREDIR)/rke/kubelet

.PHONY: uninstall
uninstall:
	rm -f $(addprefix $(DESTDIR)$(UNITDIR)/,$(UNITS)) $(DESTDIR)$(PREFIX)/bin/kubelet-guard
	rm -rf $(DESTDIR)$(PREFIX)/lib/kubelet-guard $(DESTDIR)$(SHAREDIR)
