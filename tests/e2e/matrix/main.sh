# shellcheck shell=bash disable=SC1090
# Runs the rows in /opt/lab/rows, and records each as a line of /out/matrix.tsv.

for part in trial programs steps start-steps reset judge; do . "/opt/lab/matrix/$part.sh"; done

# predict NAME: what the guard says while the kubelet is stopped. The runner replays the snapshot.
predict() {
  # For the `kubelet --version` that the guard may run, which is slow under emulation.
  local -x GOGC=off
  # The matrix stops a kubelet by killing it.
  systemctl reset-failed kubelet 2>/dev/null
  timeout "$MAX_WAIT" kubelet-guard check --output json >"/out/$1.check.json" 2>"/out/$1.check.txt"
  jq -c '.findings[]' "/out/$1.check.json" >>"/out/$1.check.txt"
  timeout "$MAX_WAIT" kubelet-guard snapshot >"/out/$1.snapshot"
}

run_row() {
  local name=$1 version driver runtime runtime_driver expected evidence verdict=agrees
  read -r version driver <<<"${row[kubelet]}"
  read -r runtime runtime_driver <<<"${row[containerd]:-1 $driver}"
  read -r expected evidence <<<"${row[outcome]}"
  step "$name: ${row[node]} ($version, $driver)"

  # shellcheck disable=SC2034
  BIDIRECTIONAL='' RELOAD_IS_OWED=''
  use_kubelet "$version" "$driver"
  use_runtime "$runtime" "$runtime_driver" || { fail 'containerd starts'; return; }
  eval "${row[steps]:-}" || { fail 'the node is built'; return; }
  predict "$name" || fail 'the guard takes a snapshot'
  MAX_WAIT=${row[wait]:-$MAX_WAIT} try_kubelet
  cp "$KUBELET_LOG" "/out/$name.kubelet.log"

  [[ $OUTCOME == "$expected" ]] || fail "the kubelet's outcome is $OUTCOME, not $expected"
  [[ -z $evidence ]] || expect "the kubelet says: $evidence" logged "$evidence"
  if [[ -n ${row[exception]:-} ]]; then
    verdict=exception
    judge_exception "$name" "${row[fault]}" || verdict=disagrees
  else
    judge "$name" "${row[fault]}" "$OUTCOME" || verdict=disagrees
  fi
  [[ -z ${row[cause]:-} ]] || judge_cause "$name" "${row[cause]}" "${row[advice]:-}" || verdict=disagrees
  printf '%s\t' "$name" "$CGROUP" "${row[node]}" "$version" "$driver" "${row[fault]}" \
    "$(prediction "$name")" "$OUTCOME" >>/out/matrix.tsv
  echo "$verdict" >>/out/matrix.tsv
}

run_matrix() {
  local key value only
  local -A row=()
  only=$(</opt/lab/only)
  install_guard_binary
  prepare_programs
  remember_clean_node
  while read -r -u 7 key value; do
    if [[ -n $key ]]; then
      [[ $key == '#'* ]] || row[$key]=$value
    elif [[ -n ${row[row]:-} ]]; then
      if [[ ${row[row]} =~ $only ]]; then
        run_row "${row[row]}"
        reset_node || { fail 'the node is clean again'; return; }
      fi
      row=()
    fi
  done 7< <(cat /opt/lab/rows && echo)
}
