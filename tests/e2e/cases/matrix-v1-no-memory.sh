# shellcheck shell=bash
# The verdict matrix: cgroup v1 without the memory controller.
# cgroup: v1
# boot: cgroup_disable=memory
# kubelets: 1.34.3
# files: matrix
# before: matrix/prepare v1-no-memory
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
