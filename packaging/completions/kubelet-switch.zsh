#compdef kubelet-switch
# This script never runs kubelet-switch, so pressing Tab can't start a switch.

local context state state_descr line
local -a flags installed=(/usr/bin/kubelet<->.<->(N:t)) stored=(/var/lib/kubelet-switch/kubelets/v*(N:t))
typeset -A opt_args

flags=(
  '--help[show help]'
  '(-o --output)'{-o,--output=}'[output format]:format:(text json wide prometheus)'
  '--root=[work on a tree]:folder:_files -/'
  '--kubeconfig=[credential for the cluster]:file:_files'
  '--api-version=[check the version skew against these]:versions:'
  '--verbose[log each step and decision]'
  '--timeout=[wait for a kubelet, the drain, and health]:time:'
)
if (( ${words[(I)(check|use|upgrade|rollback|restart)]} )); then
  flags+=(
    '--dry-run[only check]'
    '--fix[remove the flags and gates that the target rejects]'
    '--drain[cordon and evict first]'
    '--no-restart[only select]'
    '--rehearsal=[how far the target is started beforehand]:kind:(full config)'
    '--soak=[keep watching, and undo on failure]:time:'
    '*--ignore=[treat these errors as warnings]:finding:_values -s , finding skew api-unreachable flag feature-gate config label reserved rehearsal cgroup swap runtime certificate checkpoint workload drain unmanaged-pod local-data pending-snapshot failed-before rollback start unverified pod-rejected pod-restart new-pod eviction control-plane dropped-setting manifest component addon etcd removed-api'
    '--force[treat errors as warnings]'
    '--unattended[also refuse on unknown results, for automation]'
  )
fi
(( ${words[(I)(check|use|upgrade)]} )) && flags+=('--add[download the target if it is missing]')
(( ${words[(I)(check|use|upgrade|add)]} )) && flags+=('--mirror=[download from this URL]:URL:' '--sha256=[accept only this checksum]:checksum:')
(( ${words[(I)check]} )) && flags+=('--publish[write the verdict on the Node]' '--exit-zero[exit 0 once it is published]' '--install[first install kubelet-switch if it is missing]')
(( ${words[(I)upgrade]} )) && flags+=(
  '--apply[allow kubeadm upgrade apply]'
  '--kubeadm-only[stop after the step of kubeadm]'
  '--keep-settings[keep the local kubelet settings]'
  '--kubeadm-config=[configuration file for kubeadm]:file:_files'
)
(( ${words[(I)uninstall]} )) && flags+=('--purge[also delete the binary, the store and the state]')
(( ${words[(I)restart]} )) && flags+=('--last-good[restore the last good configuration]')
(( ${words[(I)fleet]} )) && flags+=('--context=[context of the kubeconfig]:name:' '(-l --selector)'{-l,--selector=}'[only nodes with these labels]:selector:'
  '--image=[image for the nodes]:image:' '--yes[do not ask]' '--concurrency=[workers at a time]:number:' '--kubelet-only[run no kubeadm]')

_arguments $flags '--version[print the version]' '1:command:(list status check use upgrade rollback restart add remove history fleet install uninstall version)' '2::version:->version' && return
[[ $state == version ]] || return
case $line[1] in
  use | check | upgrade) compadd latest ${installed#kubelet} ${stored#v} ;;
  remove) compadd ${stored#v} ;;
  add) _files ;;
esac
