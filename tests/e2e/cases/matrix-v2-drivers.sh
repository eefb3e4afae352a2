# shellcheck shell=bash
# The verdict matrix: the kubelet's cgroup driver against the runtime's.
# cgroup: v2
# kubelets: 1.30.3 1.31.4 1.34.3
# files: matrix
# before: matrix/prepare v2-drivers
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
