# shellcheck shell=bash
# The verdict matrix: the logs and the reserved cgroups of older kubelets.
# cgroup: v1
# kubelets: 1.25.3 1.29.4 1.34.3
# files: matrix
# before: matrix/prepare v1-start
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
