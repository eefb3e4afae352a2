# shellcheck shell=bash
# Runs the commands of a remedy as an operator does: pasted into bash, as they are printed.

# commands_in TEXT: prints each command that TEXT quotes, one a line. Quoted YAML is no command.
commands_in() {
  # shellcheck disable=SC2016 # The backticks are the report's.
  grep -oE '`[^`]*`' <<<"$1" | tr -d '`' | grep -vE '^[a-zA-Z]+: '
}

# paste_commands TEXT: fails if there is no command, or one fails.
paste_commands() {
  local commands command
  commands=$(commands_in "$1") || return
  while IFS= read -r command; do
    echo "\$ $command"
    eval "$command" </dev/null || return
  done <<<"$commands"
}
