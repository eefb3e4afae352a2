# shellcheck shell=sh disable=SC2034,SC2043
# Opens each script of the deb and the rpm. No percent sign here: rpm would take it for a macro.
set -e

binary=/usr/bin/kubelet-guard
unit_directory=/usr/lib/systemd/system
own_units='kubelet-guard.timer kubelet-guard.service kubelet-guard-watch.service'
units=$own_units
for launcher in kubelet @LAUNCHERS@; do units="$units $launcher.service.d/zz-kubelet-guard.conf"; done
# What one script tells the next.
state=/run/kubelet-guard-package
gate=kubelet-guard-removal.service
sweeper=/etc/systemd/system/kubelet-guard-stand-in.service
sweeper_link=/etc/systemd/system/multi-user.target.wants/kubelet-guard-stand-in.service

systemd_runs() { [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; }

# The files are parsed, not sourced: they are no shell scripts, and may be invalid.
may_reload() {
  setting=${KUBELET_GUARD_DAEMON_RELOAD:-$(
    for file in /etc/default/kubelet-guard /etc/sysconfig/kubelet-guard; do
      [ ! -r $file ] || { cat $file && echo; }
    done | sed -n 's/^\s*\(export\s\+\)\?KUBELET_GUARD_DAEMON_RELOAD\s*=\W*\(\w*\).*/\2/p' | tail -n 1
  )}
  # Whoever mistypes a value meant to change the default.
  case $setting in
    '' | [Yy] | [Yy][Ee][Ss] | [Tt][Rr][Uu][Ee] | [Oo][Nn] | 1) [ ! -e $state/no-reload ] ;;
    *) false ;;
  esac
}

kubelet_calls_guard() { systemctl show -p ExecStartPre kubelet.service | grep -qF "path=$binary "; }

# Lets the kubelet start again, if before-remove.sh made it wait, and forgets this transaction.
finish() {
  if [ -e $state/gate ]; then
    systemctl stop $gate 2>/dev/null || true
    systemctl reset-failed $gate 2>/dev/null || true
  fi
  rm -rf $state
}
