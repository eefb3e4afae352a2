# shellcheck shell=sh disable=SC2034,SC2043
# Opens each script of the deb and the rpm. No percent sign here: rpm would take it for a macro.
set -e

unit_directory=/usr/lib/systemd/system
own_units='kubelet-guard.timer kubelet-guard.service kubelet-guard-watch.service'
units=$own_units
for launcher in kubelet @LAUNCHERS@; do units="$units $launcher.service.d/zz-kubelet-guard.conf"; done
# What one script tells the next.
state=/run/kubelet-guard-package

systemd_runs() { [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; }

# NVIDIA's runtime hook grants a container its GPUs without telling systemd. A reload makes systemd
# write its own list of devices again, and the running container loses them.
has_gpus() { [ -e /dev/nvidiactl ] || [ -d /proc/driver/nvidia ]; }

# The files are parsed, not sourced: they are no shell scripts, and may be invalid.
may_reload() {
  setting=${KUBELET_GUARD_DAEMON_RELOAD:-$(
    for file in /etc/default/kubelet-guard /etc/sysconfig/kubelet-guard /etc/kubelet-guard.d/*.conf; do
      [ ! -r "$file" ] || { cat "$file" && echo; }
    done | sed -n 's/^\s*\(export\s\+\)\?KUBELET_GUARD_DAEMON_RELOAD\s*=\W*\(\w*\).*/\2/p' | tail -n 1
  )}
  # Whoever mistypes a value meant to change the default.
  case $setting in
    '') [ ! -e $state/no-reload ] && ! has_gpus ;;
    [Yy] | [Yy][Ee][Ss] | [Tt][Rr][Uu][Ee] | [Oo][Nn] | 1) ;;
    *) false ;;
  esac
}

# reload_or_say CONSEQUENCE
reload_or_say() {
  if may_reload && systemctl daemon-reload; then return; fi
  echo "kubelet-guard: systemd was not reloaded, so $1."
  ! has_gpus || echo 'kubelet-guard: a reload can take GPUs from running containers, so drain this node first.'
  echo 'kubelet-guard: run systemctl daemon-reload, or reboot, to finish.'
}
