# shellcheck shell=bash
# Timing and printing, for the parts that run on the host.

# median_ms [HYPERFINE OPTION]... COMMAND
median_ms() {
  hyperfine --shell=none --ignore-failure --style none --export-csv /dev/fd/3 "$@" 3>&1 >/dev/null 2>&1 |
    awk -F, 'NR == 2 { printf "%.1f", $(NF - 4) * 1000 }'
}

# in_turns ROUNDS COMMAND...: the mean of each. Taking turns, all meet the same noise. On a machine
# that flips between two speeds, one median can come from each of them; means cannot.
in_turns() {
  local rounds=$1 round command
  local -A times
  shift
  for ((round = 0; round < rounds; round++)); do
    for command; do times[$command]+=$(median_ms --runs 1 "$command")$'\n'; done
  done
  for command; do printf '%s' "${times[$command]}" | awk '{ sum += $1 } END { printf "%.1f\n", sum / NR }'; done | paste -s
}

# peak_mib COMMAND...
peak_mib() { { /usr/bin/time -o /dev/fd/3 -f %M "$@" 3>&1 >/dev/null 2>&1 || true; } | awk 'END { printf "%.1f", $1 / 1024 }'; }

ratio() { awk -v a="$1" -v b="$2" 'BEGIN { printf "%.3f", a / b }'; }

must_be() { [[ $2 == "$3" ]] || { echo "bench: $1 is $3, not $2" >&2 && exit 1; }; }
