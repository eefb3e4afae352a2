# shellcheck shell=bash
# The verdict matrix: cgroup v2 without the memory controller.
# cgroup: v2
# boot: cgroup_disable=memory
# kubelets: 1.25.3 1.34.3
# files: matrix
# before: matrix/prepare v2-no-memory
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
