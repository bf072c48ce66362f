# This script never runs kubelet-switch, so pressing Tab can't start a switch.
set -l commands list status check use upgrade rollback restart add remove history fleet install uninstall version
set -l switches '__fish_seen_subcommand_from check use upgrade rollback restart'

complete -c kubelet-switch -f
complete -c kubelet-switch -n "not __fish_seen_subcommand_from $commands" -a "$commands"
complete -c kubelet-switch -n '__fish_seen_subcommand_from check use upgrade' -a 'latest (string replace -rf "^/usr/bin/kubelet(\d+\.\d+)\$" "\$1" /usr/bin/*)'
complete -c kubelet-switch -n '__fish_seen_subcommand_from check use upgrade remove' -a '(command ls /var/lib/kubelet-switch/kubelets 2>/dev/null | string replace -rf "^v" "")'
complete -c kubelet-switch -n '__fish_seen_subcommand_from add' -F
complete -c kubelet-switch -n '__fish_seen_subcommand_from check use upgrade' -l add -d 'download the target if it is missing'
complete -c kubelet-switch -n '__fish_seen_subcommand_from check use upgrade add' -l mirror -x -d 'download from this URL'
complete -c kubelet-switch -n '__fish_seen_subcommand_from check use upgrade add' -l sha256 -x -d 'accept only this checksum'
complete -c kubelet-switch -l help -d 'show help'
complete -c kubelet-switch -l version -d 'print the version'
complete -c kubelet-switch -l output -s o -xa 'text json wide prometheus' -d 'output format'
complete -c kubelet-switch -l root -xa '(__fish_complete_directories)' -d 'work on a tree'
complete -c kubelet-switch -l kubeconfig -rF -d 'credential for the cluster'
complete -c kubelet-switch -l api-version -x -d 'check the version skew against these'
complete -c kubelet-switch -l timeout -x -d 'wait for a kubelet, the drain, and health'
complete -c kubelet-switch -l verbose -d 'log each step and decision'
complete -c kubelet-switch -n $switches -l dry-run -d 'only check'
complete -c kubelet-switch -n $switches -l fix -d 'remove the flags and gates that the target rejects'
complete -c kubelet-switch -n $switches -l drain -d 'cordon and evict first'
complete -c kubelet-switch -n $switches -l no-restart -d 'only select'
complete -c kubelet-switch -n $switches -l rehearsal -xa 'full config' -d 'how far the target is started beforehand'
complete -c kubelet-switch -n $switches -l soak -x -d 'keep watching, and undo on failure'
complete -c kubelet-switch -n $switches -l force -d 'treat errors as warnings'
complete -c kubelet-switch -n $switches -l unattended -d 'also refuse on unknown results, for automation'
complete -c kubelet-switch -n $switches -l ignore -d 'treat these errors as warnings' \
    -xa 'skew api-unreachable flag feature-gate config label reserved rehearsal cgroup swap runtime certificate checkpoint workload drain unmanaged-pod local-data pending-snapshot failed-before rollback start unverified pod-rejected pod-restart new-pod eviction control-plane dropped-setting'
complete -c kubelet-switch -n '__fish_seen_subcommand_from check' -l publish -d 'write the verdict on the Node'
complete -c kubelet-switch -n '__fish_seen_subcommand_from check' -l exit-zero -d 'exit 0 once it is published'
complete -c kubelet-switch -n '__fish_seen_subcommand_from fleet' -l context -x -d 'context of the kubeconfig'
complete -c kubelet-switch -n '__fish_seen_subcommand_from fleet' -l selector -s l -x -d 'only nodes with these labels'
complete -c kubelet-switch -n '__fish_seen_subcommand_from restart' -l last-good -d 'restore the last good configuration'
complete -c kubelet-switch -n '__fish_seen_subcommand_from upgrade' -l apply -d 'allow kubeadm upgrade apply'
complete -c kubelet-switch -n '__fish_seen_subcommand_from upgrade' -l kubeadm-only -d 'stop after the step of kubeadm'
complete -c kubelet-switch -n '__fish_seen_subcommand_from upgrade' -l keep-settings -d 'keep the local kubelet settings'
complete -c kubelet-switch -n '__fish_seen_subcommand_from upgrade' -l kubeadm-config -rF -d 'configuration file for kubeadm'
