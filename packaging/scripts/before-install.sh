# shellcheck shell=sh disable=SC2154
# Keeps the old units, for after-install.sh to compare.

if systemd_runs && [ "$1" != abort-upgrade ]; then
  for unit in $units; do
    # After two unpacks in a row, the first copy is the one that systemd has loaded.
    if [ ! -e "$state/units/$unit" ]; then
      mkdir -p "$(dirname "$state/units/$unit")"
      cp -p "$unit_directory/$unit" "$state/units/$unit" 2>/dev/null || : >"$state/units/$unit"
    fi
  done
fi
