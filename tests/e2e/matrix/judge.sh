# shellcheck shell=bash
# Holds the guard's prediction against what the kubelet did.

# judge NAME FAULT OUTCOME. FAULT is the check that covers the row, several joined by "|", or "none".
judge() {
  local name=$1 fault=$2 named="any(.findings[]; (.check | test(\"^($2)\$\")) and"
  if [[ $3 == runs ]]; then
    expect 'no error on a node that works' reported "$name" 'all(.findings[]; .severity != "error")' || return
  fi
  case $fault,$3 in
    none,runs) ;;
    none,*) fail 'the kubelet does not work, and the row names no fault' ;;
    *,runs) expect "$fault warns" reported "$name" "$named .severity == \"warning\")" ;;
    *,no-pods) expect "$fault names the fault" reported "$name" "$named (.severity | IN(\"error\", \"warning\")))" ;;
    *,kills-pods) expect "$fault foresees the harm" reported "$name" "$named .severity == \"error\" and .harm)" ;;
    *) expect "$fault gives an error" reported "$name" "$named .severity == \"error\")" ;;
  esac
}

# judge_exception NAME FAULT: the guard holds back, on purpose, a kubelet that would run for now.
judge_exception() {
  expect "$2 alone gives an error" reported "$1" \
    "[.findings[] | select(.severity == \"error\") | [.check, .harm]] == [[\"$2\", true]]"
}

# prediction NAME: the report in a few words.
prediction() {
  jq -r '[.findings[] | select(.severity != "info") | "\(.severity) \(.check)"] | unique | join(", ")
         | if . == "" then "nothing" else . end' "/out/$1.check.json"
}
