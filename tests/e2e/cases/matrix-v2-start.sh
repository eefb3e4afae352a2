# shellcheck shell=bash
# The verdict matrix: the unit, the binary, users, directories and certificates.
# cgroup: v2
# kubelets: 1.34.3
# files: matrix
# before: matrix/prepare v2-start
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
