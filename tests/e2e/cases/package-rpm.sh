# shellcheck shell=bash
# The rpm installs, upgrades and goes beside a running kubelet, with and without reloads of systemd.
#
# cgroup: hybrid
# kubelets: 1.18.8
# files: ../../packaging/e2e/life-cycle.sh
# before: ../../packaging/e2e/build-releases rpm

SETTINGS=/etc/sysconfig/kubelet-guard
# The guest is Debian, so rpm does not know that sh and coreutils are installed.
install_release() { rpm --upgrade --oldpackage --nodeps "/opt/lab/release-$1.rpm"; }
purge() { rpm --erase kubelet-guard; }
verify_files() { rpm --verify --nodeps kubelet-guard; }

# shellcheck source=packaging/e2e/life-cycle.sh
. /opt/lab/life-cycle.sh
