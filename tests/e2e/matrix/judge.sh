# shellcheck shell=bash
# Holds the guard's prediction against what the kubelet did.

# judge NAME FAULT OUTCOME. FAULT is the check that covers the row, several joined by "|", or "none".
judge() {
  local name=$1 fault=$2 named="any(.findings[]; (.check | test(\"^($2)\$\")) and"
  if [[ $3 == runs ]]; then
    expect 'no error on a node that works' reported "$name" 'all(.findings[]; .severity != "error")' || return
  fi
  case $fault,$3 in
    none,runs) expect 'no doubt about a healthy node' reported "$name" 'all(.findings[]; .severity != "unknown")' ;;
    none,*) fail 'the kubelet does not work, and the row names no fault' ;;
    *,runs) expect "$fault warns" reported "$name" "$named .severity == \"warning\")" ;;
    *,no-pods) expect "$fault names the fault" reported "$name" "$named (.severity | IN(\"error\", \"warning\")))" ;;
    *,kills-pods) expect "$fault foresees the harm" reported "$name" "$named .severity == \"error\" and .harm)" ;;
    *) expect "$fault gives an error" reported "$name" "$named .severity == \"error\")" ;;
  esac
}

# judge_cause NAME CAUSES ADVICE: there is a finding for each cause, and ADVICE matches a remedy.
judge_cause() {
  local cause
  for cause in $2; do
    expect "a cause is $cause" reported "$1" "any(.findings[]; .cause == \"$cause\")" || return
  done
  [[ -z $3 ]] || expect "a remedy says: $3" reported "$1" "any(.findings[]; .remedy // \"\" | contains(\"$3\"))"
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
