# shellcheck shell=bash
# Assertions. A failed one fails the case, which goes on so that one boot shows every failure.
# Results are kept in a file because assertions also run in subshells.

step() { printf '\n--- %s [%d s]\n' "$*" "$SECONDS"; }

pass() { echo "ok   $*" | tee -a /out/results; }

fail() {
  echo "FAIL $*" | tee -a /out/results
  return 1
}

# expect WHAT COMMAND...: COMMAND succeeds. Its output is shown if it does not.
expect() {
  local what=$1 output
  shift
  if output=$("$@" 2>&1); then
    pass "$what"
  else
    fail "$what"
    { head -n 5 <<<"\$ $*" && [[ -n $output ]] && head -n 60 <<<"$output"; } | sed 's/^/     /'
    return 1
  fi
}

# must WHAT COMMAND...: as expect, but the rest of the case makes no sense without it.
must() { expect "$@" || exit 1; }

# expect_eq WHAT WANTED GOT
expect_eq() { expect "$1" equal "$2" "$3"; }

equal() { [[ $1 == "$2" ]] || diff <(echo "$1") <(echo "$2"); }

# matches TEXT PATTERN: a line of TEXT matches the extended regular expression.
matches() { grep -qaE -- "$2" <<<"$1"; }

not() { ! "$@"; }

# A mistyped command must not pass for one that was expected to fail.
command_not_found_handle() {
  fail "command not found: $1" >&2
  return 127
}

# A case that asserted nothing has shown nothing.
verdict() { grep -qs '^ok' /out/results && ! grep -q '^FAIL' /out/results; }
