# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_kubelet_guard_global_optspecs
    string join \n h/help V/version
end

function __fish_kubelet_guard_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_kubelet_guard_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_kubelet_guard_using_subcommand
    set -l cmd (__fish_kubelet_guard_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -s h -l help -d 'Print help'
complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -s V -l version -d 'Print version'
complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -f -a "check" -d 'Print the findings, and the plan that `fix` would carry out; change nothing'
complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -f -a "fix" -d 'Repair what is safe to repair, look again, and report'
complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -f -a "exec" -d 'Run `fix`, then become the kubelet: for container entrypoints'
complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -f -a "watch" -d 'Keep running, and make the repairs that are safe beside a kubelet whenever the mount table changes'
complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -f -a "history" -d 'List what was repaired, refused or held back on this node, and when'
complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -f -a "create" -d 'Create cgroups in every hierarchy: the safe form of an entrypoint\'s mkdir loop'
complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -f -a "scope" -d 'Run a command in a transient scope that is named by a UUID'
complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -f -a "snapshot" -d 'Write all that the checks read to standard output, for `check --snapshot`'
complete -c kubelet-guard -n "__fish_kubelet_guard_needs_command" -f -a "explain" -d 'List the checks, explain one, or name those that explain an error'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l mountinfo -d 'Judge a saved mountinfo, /proc/mounts or output of mount instead of this node; - is standard input' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l snapshot -d 'Judge files that `snapshot` wrote instead of this node, and group several by cause; - is standard input' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l kubelet-binary -d 'Try this binary in place of the node\'s kubelet, with the rest as its unit has it' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l kubelet-arg -d 'Try the kubelet with this flag after its others; may be repeated' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l output -d 'The format of the report [default: text]' -r -f -a "text\t''
json\t''
npd\t'node-problem-detector\'s custom plugin protocol'
prometheus\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l only -d 'Run only these checks' -r -f -a "nested-kubepods\t''
cgroup-leak\t''
cgroup-root\t''
cgroup-controllers\t''
cpuset\t''
cgroup-version\t''
cgroup-driver\t''
reserved-cgroups\t''
mount-propagation\t''
mount-stack\t''
mount-count\t''
mount-table\t''
dead-mounts\t''
stuck-pod\t''
scope-leak\t''
scope-names\t''
checkpoints\t''
runtime\t''
swap\t''
sysctls\t''
inotify\t''
kmsg\t''
kubelet-settings\t''
kubelet-unit\t''
next-boot\t''
guard\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l skip -d 'Leave these checks out' -r -f -a "nested-kubepods\t''
cgroup-leak\t''
cgroup-root\t''
cgroup-controllers\t''
cpuset\t''
cgroup-version\t''
cgroup-driver\t''
reserved-cgroups\t''
mount-propagation\t''
mount-stack\t''
mount-count\t''
mount-table\t''
dead-mounts\t''
stuck-pod\t''
scope-leak\t''
scope-names\t''
checkpoints\t''
runtime\t''
swap\t''
sysctls\t''
inotify\t''
kmsg\t''
kubelet-settings\t''
kubelet-unit\t''
next-boot\t''
guard\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l keep -d 'Never unmount at or below this path; may be repeated' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l mode -d 'Whether to repair [default: repair]' -r -f -a "off\t'Do nothing'
report\t'Change nothing, and never hold the kubelet back'
repair\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l fail-on -d 'The mildest finding that makes the exit status 1 [default: error; before a kubelet, harm; for the timer, never]' -r -f -a "harm\t'Starting the kubelet would harm running pods'
error\t''
warning\t''
unknown\t'Also a check that could not tell. The hook takes this for harm'
never\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l unmount-copies -d 'Also unmount copies of whole cgroup hierarchies' -r -f -a "true\t''
false\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l create-reserved -d 'Also create enforced reserved cgroups that are missing' -r -f -a "true\t''
false\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l stack-depth -d 'How many identical mounts on one path make a stack [default: 16]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l metrics-file -d 'Also write the report as Prometheus metrics to this file, atomically' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l unit -d 'The kubelet\'s systemd unit [default: the one that runs the guard, else the one in use]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l kubelet-version -d 'The kubelet\'s version [default: ask its binary, if it matters]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l timeout -d 'Give up after this long; 0 is never [default: 60, which `fix` by hand counts from its last progress; two thirds of a shorter start timeout; for the timer, 3600]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l log -d 'What to log on standard error; debug says what was read and why each mount went or stayed [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l reboot -d 'Answer only whether the kubelet would come back from a reboot; no answer is exit status 1'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -l host -d 'Act on the node, from a privileged container that has the host\'s PID namespace'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand check" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l verdict-file -d 'With --pre-start: also write `hold` or `start`, followed by $INVOCATION_ID, to this file' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l output -d 'The format of the report [default: text]' -r -f -a "text\t''
json\t''
npd\t'node-problem-detector\'s custom plugin protocol'
prometheus\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l only -d 'Run only these checks' -r -f -a "nested-kubepods\t''
cgroup-leak\t''
cgroup-root\t''
cgroup-controllers\t''
cpuset\t''
cgroup-version\t''
cgroup-driver\t''
reserved-cgroups\t''
mount-propagation\t''
mount-stack\t''
mount-count\t''
mount-table\t''
dead-mounts\t''
stuck-pod\t''
scope-leak\t''
scope-names\t''
checkpoints\t''
runtime\t''
swap\t''
sysctls\t''
inotify\t''
kmsg\t''
kubelet-settings\t''
kubelet-unit\t''
next-boot\t''
guard\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l skip -d 'Leave these checks out' -r -f -a "nested-kubepods\t''
cgroup-leak\t''
cgroup-root\t''
cgroup-controllers\t''
cpuset\t''
cgroup-version\t''
cgroup-driver\t''
reserved-cgroups\t''
mount-propagation\t''
mount-stack\t''
mount-count\t''
mount-table\t''
dead-mounts\t''
stuck-pod\t''
scope-leak\t''
scope-names\t''
checkpoints\t''
runtime\t''
swap\t''
sysctls\t''
inotify\t''
kmsg\t''
kubelet-settings\t''
kubelet-unit\t''
next-boot\t''
guard\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l keep -d 'Never unmount at or below this path; may be repeated' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l mode -d 'Whether to repair [default: repair]' -r -f -a "off\t'Do nothing'
report\t'Change nothing, and never hold the kubelet back'
repair\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l fail-on -d 'The mildest finding that makes the exit status 1 [default: error; before a kubelet, harm; for the timer, never]' -r -f -a "harm\t'Starting the kubelet would harm running pods'
error\t''
warning\t''
unknown\t'Also a check that could not tell. The hook takes this for harm'
never\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l unmount-copies -d 'Also unmount copies of whole cgroup hierarchies' -r -f -a "true\t''
false\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l create-reserved -d 'Also create enforced reserved cgroups that are missing' -r -f -a "true\t''
false\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l stack-depth -d 'How many identical mounts on one path make a stack [default: 16]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l metrics-file -d 'Also write the report as Prometheus metrics to this file, atomically' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l unit -d 'The kubelet\'s systemd unit [default: the one that runs the guard, else the one in use]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l kubelet-version -d 'The kubelet\'s version [default: ask its binary, if it matters]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l timeout -d 'Give up after this long; 0 is never [default: 60, which `fix` by hand counts from its last progress; two thirds of a shorter start timeout; for the timer, 3600]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l log -d 'What to log on standard error; debug says what was read and why each mount went or stayed [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l dry-run -d 'Do what `check` does'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l pre-start -d 'Run as the kubelet\'s ExecStartPre=: default to --fail-on harm, and hand it the systemd-run link'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l periodic -d 'Run from a timer: assume a running kubelet, and say nothing on a healthy node'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l wait -d 'With --pre-start: hold the kubelet back by waiting until the fault is fixed, in place of exit status 1'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l was-held -d 'For --wait: an earlier look has held this start back'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -l host -d 'Act on the node, from a privileged container that has the host\'s PID namespace'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand fix" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l output -d 'The format of the report [default: text]' -r -f -a "text\t''
json\t''
npd\t'node-problem-detector\'s custom plugin protocol'
prometheus\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l only -d 'Run only these checks' -r -f -a "nested-kubepods\t''
cgroup-leak\t''
cgroup-root\t''
cgroup-controllers\t''
cpuset\t''
cgroup-version\t''
cgroup-driver\t''
reserved-cgroups\t''
mount-propagation\t''
mount-stack\t''
mount-count\t''
mount-table\t''
dead-mounts\t''
stuck-pod\t''
scope-leak\t''
scope-names\t''
checkpoints\t''
runtime\t''
swap\t''
sysctls\t''
inotify\t''
kmsg\t''
kubelet-settings\t''
kubelet-unit\t''
next-boot\t''
guard\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l skip -d 'Leave these checks out' -r -f -a "nested-kubepods\t''
cgroup-leak\t''
cgroup-root\t''
cgroup-controllers\t''
cpuset\t''
cgroup-version\t''
cgroup-driver\t''
reserved-cgroups\t''
mount-propagation\t''
mount-stack\t''
mount-count\t''
mount-table\t''
dead-mounts\t''
stuck-pod\t''
scope-leak\t''
scope-names\t''
checkpoints\t''
runtime\t''
swap\t''
sysctls\t''
inotify\t''
kmsg\t''
kubelet-settings\t''
kubelet-unit\t''
next-boot\t''
guard\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l keep -d 'Never unmount at or below this path; may be repeated' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l mode -d 'Whether to repair [default: repair]' -r -f -a "off\t'Do nothing'
report\t'Change nothing, and never hold the kubelet back'
repair\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l fail-on -d 'The mildest finding that makes the exit status 1 [default: error; before a kubelet, harm; for the timer, never]' -r -f -a "harm\t'Starting the kubelet would harm running pods'
error\t''
warning\t''
unknown\t'Also a check that could not tell. The hook takes this for harm'
never\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l unmount-copies -d 'Also unmount copies of whole cgroup hierarchies' -r -f -a "true\t''
false\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l create-reserved -d 'Also create enforced reserved cgroups that are missing' -r -f -a "true\t''
false\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l stack-depth -d 'How many identical mounts on one path make a stack [default: 16]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l metrics-file -d 'Also write the report as Prometheus metrics to this file, atomically' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l unit -d 'The kubelet\'s systemd unit [default: the one that runs the guard, else the one in use]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l kubelet-version -d 'The kubelet\'s version [default: ask its binary, if it matters]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l timeout -d 'Give up after this long; 0 is never [default: 60, which `fix` by hand counts from its last progress; two thirds of a shorter start timeout; for the timer, 3600]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -l log -d 'What to log on standard error; debug says what was read and why each mount went or stayed [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand exec" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l events -d 'Keep this node\'s conditions KubeletRestartUnsafe and NodeRebootUnsafe, and send its findings and repairs as Events; only the image\'s binary has this' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l interval -d 'Take a full look this often, whether or not a mount has changed [default: 300]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l listen -d 'Serve Prometheus metrics on this IP address and port; :PORT is every IPv4 address' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l restart-kubelet -d 'Restart the kubelet\'s unit if only its hook may collapse a stack and `check` passes; at most once an hour' -r -f -a "true\t''
false\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l output -d 'The format of the report [default: text]' -r -f -a "text\t''
json\t''
npd\t'node-problem-detector\'s custom plugin protocol'
prometheus\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l only -d 'Run only these checks' -r -f -a "nested-kubepods\t''
cgroup-leak\t''
cgroup-root\t''
cgroup-controllers\t''
cpuset\t''
cgroup-version\t''
cgroup-driver\t''
reserved-cgroups\t''
mount-propagation\t''
mount-stack\t''
mount-count\t''
mount-table\t''
dead-mounts\t''
stuck-pod\t''
scope-leak\t''
scope-names\t''
checkpoints\t''
runtime\t''
swap\t''
sysctls\t''
inotify\t''
kmsg\t''
kubelet-settings\t''
kubelet-unit\t''
next-boot\t''
guard\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l skip -d 'Leave these checks out' -r -f -a "nested-kubepods\t''
cgroup-leak\t''
cgroup-root\t''
cgroup-controllers\t''
cpuset\t''
cgroup-version\t''
cgroup-driver\t''
reserved-cgroups\t''
mount-propagation\t''
mount-stack\t''
mount-count\t''
mount-table\t''
dead-mounts\t''
stuck-pod\t''
scope-leak\t''
scope-names\t''
checkpoints\t''
runtime\t''
swap\t''
sysctls\t''
inotify\t''
kmsg\t''
kubelet-settings\t''
kubelet-unit\t''
next-boot\t''
guard\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l keep -d 'Never unmount at or below this path; may be repeated' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l mode -d 'Whether to repair [default: repair]' -r -f -a "off\t'Do nothing'
report\t'Change nothing, and never hold the kubelet back'
repair\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l fail-on -d 'The mildest finding that makes the exit status 1 [default: error; before a kubelet, harm; for the timer, never]' -r -f -a "harm\t'Starting the kubelet would harm running pods'
error\t''
warning\t''
unknown\t'Also a check that could not tell. The hook takes this for harm'
never\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l unmount-copies -d 'Also unmount copies of whole cgroup hierarchies' -r -f -a "true\t''
false\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l create-reserved -d 'Also create enforced reserved cgroups that are missing' -r -f -a "true\t''
false\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l stack-depth -d 'How many identical mounts on one path make a stack [default: 16]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l metrics-file -d 'Also write the report as Prometheus metrics to this file, atomically' -r -F
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l unit -d 'The kubelet\'s systemd unit [default: the one that runs the guard, else the one in use]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l kubelet-version -d 'The kubelet\'s version [default: ask its binary, if it matters]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l timeout -d 'Give up after this long; 0 is never [default: 60, which `fix` by hand counts from its last progress; two thirds of a shorter start timeout; for the timer, 3600]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l log -d 'What to log on standard error; debug says what was read and why each mount went or stayed [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -l host -d 'Act on the node, from a privileged container that has the host\'s PID namespace'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand watch" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand history" -l output -d 'The format of the list' -r -f -a "text\t''
json\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand history" -l host -d 'Act on the node, from a privileged container that has the host\'s PID namespace'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand history" -s h -l help -d 'Print help'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand create" -l dry-run -d 'Print what would be done'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand create" -l remount-rw -d 'Remount a read-only /sys/fs/cgroup read-write'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand create" -l aliases -d 'On v1, also mount cpu,cpuacct as cpuacct,cpu and net_cls,net_prio as net_prio,net_cls'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand create" -s h -l help -d 'Print help'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand scope" -l description -d 'The scope\'s description [default: the command\'s name, without its arguments]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand scope" -s h -l help -d 'Print help'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand snapshot" -l unit -d 'The kubelet\'s systemd unit [default: the one that runs the guard, else the one in use]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand snapshot" -l kubelet-version -d 'The kubelet\'s version [default: ask its binary, if it matters]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand snapshot" -l timeout -d 'Give up after this long; 0 is never [default: 60, which `fix` by hand counts from its last progress; two thirds of a shorter start timeout; for the timer, 3600]' -r
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand snapshot" -l log -d 'What to log on standard error; debug says what was read and why each mount went or stayed [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand snapshot" -l host -d 'Act on the node, from a privileged container that has the host\'s PID namespace'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand snapshot" -s h -l help -d 'Print help'
complete -c kubelet-guard -n "__fish_kubelet_guard_using_subcommand explain" -s h -l help -d 'Print help'
