# shellcheck shell=bash
# The verdict matrix: swap, sysctls, inotify, /dev/kmsg, the CRI and NFS.
# cgroup: v2
# kubelets: 1.20.3 1.21.0 1.22.4 1.25.3 1.31.4 1.32.2 1.34.3
# files: matrix
# before: matrix/prepare v2-host
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
