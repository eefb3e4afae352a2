# shellcheck shell=bash
# The verdict matrix: cgroup v2 without the cpu controller.
# cgroup: v2
# boot: cgroup_disable=cpu
# kubelets: 1.34.3
# files: matrix
# before: matrix/prepare v2-no-cpu
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
