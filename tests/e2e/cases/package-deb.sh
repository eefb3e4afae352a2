# shellcheck shell=bash
# The deb installs, upgrades and goes beside a running kubelet, with and without reloads of systemd.
#
# cgroup: hybrid
# kubelets: 1.18.8
# files: ../../packaging/e2e/life-cycle.sh
# before: ../../packaging/e2e/build-releases deb

SETTINGS=/etc/default/kubelet-guard
install_release() { dpkg --install "/opt/lab/release-$1.deb"; }
purge() { dpkg --purge kubelet-guard; }
verify_files() { dpkg --verify kubelet-guard; }

# shellcheck source=packaging/e2e/life-cycle.sh
. /opt/lab/life-cycle.sh
