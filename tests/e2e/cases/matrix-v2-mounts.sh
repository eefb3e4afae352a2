# shellcheck shell=bash
# The verdict matrix: the mount table and the kubelet's root directory.
# cgroup: v2
# kubelets: 1.34.3
# files: matrix
# before: matrix/prepare v2-mounts
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
