_kubelet__guard() {
    local i cur prev opts cmd
    COMPREPLY=()
    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
        cur="$2"
    else
        cur="${COMP_WORDS[COMP_CWORD]}"
    fi
    prev="$3"
    cmd=""
    opts=""

    for i in "${COMP_WORDS[@]:0:COMP_CWORD}"
    do
        case "${cmd},${i}" in
            ",$1")
                cmd="kubelet__guard"
                ;;
            kubelet__guard,check)
                cmd="kubelet__guard__subcmd__check"
                ;;
            kubelet__guard,create)
                cmd="kubelet__guard__subcmd__create"
                ;;
            kubelet__guard,exec)
                cmd="kubelet__guard__subcmd__exec"
                ;;
            kubelet__guard,explain)
                cmd="kubelet__guard__subcmd__explain"
                ;;
            kubelet__guard,fix)
                cmd="kubelet__guard__subcmd__fix"
                ;;
            kubelet__guard,history)
                cmd="kubelet__guard__subcmd__history"
                ;;
            kubelet__guard,scope)
                cmd="kubelet__guard__subcmd__scope"
                ;;
            kubelet__guard,snapshot)
                cmd="kubelet__guard__subcmd__snapshot"
                ;;
            kubelet__guard,watch)
                cmd="kubelet__guard__subcmd__watch"
                ;;
            *)
                ;;
        esac
    done

    case "${cmd}" in
        kubelet__guard)
            opts="-h -V --help --version check fix exec watch history create scope snapshot explain"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 1 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        kubelet__guard__subcmd__check)
            opts="-h --reboot --mountinfo --snapshot --kubelet-binary --kubelet-arg --host --output --only --skip --keep --mode --fail-on --unmount-copies --create-reserved --stack-depth --metrics-file --unit --kubelet-version --timeout --log --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --mountinfo)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --snapshot)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --kubelet-binary)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --kubelet-arg)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --output)
                    COMPREPLY=($(compgen -W "text json npd prometheus" -- "${cur}"))
                    return 0
                    ;;
                --only)
                    COMPREPLY=($(compgen -W "nested-kubepods cgroup-leak cgroup-root cgroup-controllers cpuset cgroup-version cgroup-driver reserved-cgroups mount-propagation mount-stack mount-count mount-table dead-mounts stuck-pod scope-leak scope-names checkpoints runtime swap sysctls inotify kmsg kubelet-settings kubelet-unit next-boot guard" -- "${cur}"))
                    return 0
                    ;;
                --skip)
                    COMPREPLY=($(compgen -W "nested-kubepods cgroup-leak cgroup-root cgroup-controllers cpuset cgroup-version cgroup-driver reserved-cgroups mount-propagation mount-stack mount-count mount-table dead-mounts stuck-pod scope-leak scope-names checkpoints runtime swap sysctls inotify kmsg kubelet-settings kubelet-unit next-boot guard" -- "${cur}"))
                    return 0
                    ;;
                --keep)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --mode)
                    COMPREPLY=($(compgen -W "off report repair" -- "${cur}"))
                    return 0
                    ;;
                --fail-on)
                    COMPREPLY=($(compgen -W "harm error warning unknown never" -- "${cur}"))
                    return 0
                    ;;
                --unmount-copies)
                    COMPREPLY=($(compgen -W "true false" -- "${cur}"))
                    return 0
                    ;;
                --create-reserved)
                    COMPREPLY=($(compgen -W "true false" -- "${cur}"))
                    return 0
                    ;;
                --stack-depth)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --metrics-file)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --unit)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --kubelet-version)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --timeout)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --log)
                    COMPREPLY=($(compgen -W "error warn info debug" -- "${cur}"))
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        kubelet__guard__subcmd__create)
            opts="-h --dry-run --remount-rw --aliases --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        kubelet__guard__subcmd__exec)
            opts="-h --output --only --skip --keep --mode --fail-on --unmount-copies --create-reserved --stack-depth --metrics-file --unit --kubelet-version --timeout --log --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --output)
                    COMPREPLY=($(compgen -W "text json npd prometheus" -- "${cur}"))
                    return 0
                    ;;
                --only)
                    COMPREPLY=($(compgen -W "nested-kubepods cgroup-leak cgroup-root cgroup-controllers cpuset cgroup-version cgroup-driver reserved-cgroups mount-propagation mount-stack mount-count mount-table dead-mounts stuck-pod scope-leak scope-names checkpoints runtime swap sysctls inotify kmsg kubelet-settings kubelet-unit next-boot guard" -- "${cur}"))
                    return 0
                    ;;
                --skip)
                    COMPREPLY=($(compgen -W "nested-kubepods cgroup-leak cgroup-root cgroup-controllers cpuset cgroup-version cgroup-driver reserved-cgroups mount-propagation mount-stack mount-count mount-table dead-mounts stuck-pod scope-leak scope-names checkpoints runtime swap sysctls inotify kmsg kubelet-settings kubelet-unit next-boot guard" -- "${cur}"))
                    return 0
                    ;;
                --keep)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --mode)
                    COMPREPLY=($(compgen -W "off report repair" -- "${cur}"))
                    return 0
                    ;;
                --fail-on)
                    COMPREPLY=($(compgen -W "harm error warning unknown never" -- "${cur}"))
                    return 0
                    ;;
                --unmount-copies)
                    COMPREPLY=($(compgen -W "true false" -- "${cur}"))
                    return 0
                    ;;
                --create-reserved)
                    COMPREPLY=($(compgen -W "true false" -- "${cur}"))
                    return 0
                    ;;
                --stack-depth)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --metrics-file)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --unit)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --kubelet-version)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --timeout)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --log)
                    COMPREPLY=($(compgen -W "error warn info debug" -- "${cur}"))
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        kubelet__guard__subcmd__explain)
            opts="-h --help nested-kubepods cgroup-leak cgroup-root cgroup-controllers cpuset cgroup-version cgroup-driver reserved-cgroups mount-propagation mount-stack mount-count mount-table dead-mounts stuck-pod scope-leak scope-names checkpoints runtime swap sysctls inotify kmsg kubelet-settings kubelet-unit next-boot guard"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        kubelet__guard__subcmd__fix)
            opts="-h --dry-run --pre-start --periodic --verdict-file --wait --was-held --host --output --only --skip --keep --mode --fail-on --unmount-copies --create-reserved --stack-depth --metrics-file --unit --kubelet-version --timeout --log --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --verdict-file)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --output)
                    COMPREPLY=($(compgen -W "text json npd prometheus" -- "${cur}"))
                    return 0
                    ;;
                --only)
                    COMPREPLY=($(compgen -W "nested-kubepods cgroup-leak cgroup-root cgroup-controllers cpuset cgroup-version cgroup-driver reserved-cgroups mount-propagation mount-stack mount-count mount-table dead-mounts stuck-pod scope-leak scope-names checkpoints runtime swap sysctls inotify kmsg kubelet-settings kubelet-unit next-boot guard" -- "${cur}"))
                    return 0
                    ;;
                --skip)
                    COMPREPLY=($(compgen -W "nested-kubepods cgroup-leak cgroup-root cgroup-controllers cpuset cgroup-version cgroup-driver reserved-cgroups mount-propagation mount-stack mount-count mount-table dead-mounts stuck-pod scope-leak scope-names checkpoints runtime swap sysctls inotify kmsg kubelet-settings kubelet-unit next-boot guard" -- "${cur}"))
                    return 0
                    ;;
                --keep)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --mode)
                    COMPREPLY=($(compgen -W "off report repair" -- "${cur}"))
                    return 0
                    ;;
                --fail-on)
                    COMPREPLY=($(compgen -W "harm error warning unknown never" -- "${cur}"))
                    return 0
                    ;;
                --unmount-copies)
                    COMPREPLY=($(compgen -W "true false" -- "${cur}"))
                    return 0
                    ;;
                --create-reserved)
                    COMPREPLY=($(compgen -W "true false" -- "${cur}"))
                    return 0
                    ;;
                --stack-depth)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --metrics-file)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --unit)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --kubelet-version)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --timeout)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --log)
                    COMPREPLY=($(compgen -W "error warn info debug" -- "${cur}"))
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        kubelet__guard__subcmd__history)
            opts="-h --host --output --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --output)
                    COMPREPLY=($(compgen -W "text json" -- "${cur}"))
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        kubelet__guard__subcmd__scope)
            opts="-h --description --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --description)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        kubelet__guard__subcmd__snapshot)
            opts="-h --host --unit --kubelet-version --timeout --log --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --unit)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --kubelet-version)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --timeout)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --log)
                    COMPREPLY=($(compgen -W "error warn info debug" -- "${cur}"))
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        kubelet__guard__subcmd__watch)
            opts="-h --host --events --interval --listen --restart-kubelet --output --only --skip --keep --mode --fail-on --unmount-copies --create-reserved --stack-depth --metrics-file --unit --kubelet-version --timeout --log --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --events)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --interval)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --listen)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --restart-kubelet)
                    COMPREPLY=($(compgen -W "true false" -- "${cur}"))
                    return 0
                    ;;
                --output)
                    COMPREPLY=($(compgen -W "text json npd prometheus" -- "${cur}"))
                    return 0
                    ;;
                --only)
                    COMPREPLY=($(compgen -W "nested-kubepods cgroup-leak cgroup-root cgroup-controllers cpuset cgroup-version cgroup-driver reserved-cgroups mount-propagation mount-stack mount-count mount-table dead-mounts stuck-pod scope-leak scope-names checkpoints runtime swap sysctls inotify kmsg kubelet-settings kubelet-unit next-boot guard" -- "${cur}"))
                    return 0
                    ;;
                --skip)
                    COMPREPLY=($(compgen -W "nested-kubepods cgroup-leak cgroup-root cgroup-controllers cpuset cgroup-version cgroup-driver reserved-cgroups mount-propagation mount-stack mount-count mount-table dead-mounts stuck-pod scope-leak scope-names checkpoints runtime swap sysctls inotify kmsg kubelet-settings kubelet-unit next-boot guard" -- "${cur}"))
                    return 0
                    ;;
                --keep)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --mode)
                    COMPREPLY=($(compgen -W "off report repair" -- "${cur}"))
                    return 0
                    ;;
                --fail-on)
                    COMPREPLY=($(compgen -W "harm error warning unknown never" -- "${cur}"))
                    return 0
                    ;;
                --unmount-copies)
                    COMPREPLY=($(compgen -W "true false" -- "${cur}"))
                    return 0
                    ;;
                --create-reserved)
                    COMPREPLY=($(compgen -W "true false" -- "${cur}"))
                    return 0
                    ;;
                --stack-depth)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --metrics-file)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --unit)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --kubelet-version)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --timeout)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --log)
                    COMPREPLY=($(compgen -W "error warn info debug" -- "${cur}"))
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
    esac
}

if [[ "${BASH_VERSINFO[0]}" -eq 4 && "${BASH_VERSINFO[1]}" -ge 4 || "${BASH_VERSINFO[0]}" -gt 4 ]]; then
    complete -F _kubelet__guard -o nosort -o bashdefault -o default kubelet-guard
else
    complete -F _kubelet__guard -o bashdefault -o default kubelet-guard
fi
