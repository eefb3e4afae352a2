# shellcheck shell=bash
# The verdict matrix: the kubelet's checkpoints, and cpuset.
# cgroup: v2
# kubelets: 1.21.0 1.25.3 1.29.4 1.32.2 1.34.3
# files: matrix
# before: matrix/prepare v2-checkpoints
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
