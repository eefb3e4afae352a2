# shellcheck shell=bash
# Units for the stand-in of a distribution's launcher. The case needs `# files: files/launcher`.

# put FILE LINE...
put() { mkdir -p "${1%/*}" && printf '%s\n' "${@:2}" >"$1"; }

# launcher_unit NAME COMMAND [LINE]...: from here on, that unit is the kubelet's.
launcher_unit() {
  # shellcheck disable=SC2034 # The functions of guest.sh read it.
  UNIT=$1
  [[ -e ${2%% *} ]] || install -D /opt/lab/launcher "${2%% *}"
  put "/etc/systemd/system/$1.service" '[Service]' "ExecStart=$2" Environment=GOGC=off "${@:3}" '[Install]' WantedBy=multi-user.target
  systemctl -q enable "$1"
}

# with_own_runtime NAME COMMAND SOCKET: its runtime is down while it is, and the containers stay.
with_own_runtime() { launcher_unit "$1" "$2" Delegate=yes "ExecStopPost=/bin/rm -f $3"; }
