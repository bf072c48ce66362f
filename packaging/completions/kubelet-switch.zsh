#compdef kubelet-switch
# This never runs kubelet-switch, so a tab can't switch anything.

local context state state_descr line
local -a flags installed=(/usr/bin/kubelet<->.<->(N:t))
typeset -A opt_args

flags=(
  '--help[show help]'
  '(-o --output)'{-o,--output=}'[output format]:format:(text json prometheus)'
  '--root=[work on a tree]:folder:_files -/'
  '--kubeconfig=[credential for the cluster]:file:_files'
  '--api-version=[judge the skew against these]:versions:'
  '--timeout=[wait for a kubelet, the drain, and health]:time:'
)
if (( ${words[(I)(check|use|rollback)]} )); then
  flags+=(
    '--dry-run[only check]'
    '--fix[remove the flags and gates that the target rejects]'
    '--drain[cordon and evict first]'
    '--no-restart[only select]'
    '--rehearsal=[how far the target is started beforehand]:kind:(full config)'
    '--soak=[go on watching, with the undo armed]:time:'
    '*--ignore=[make warnings of these errors]:finding:_values -s , finding skew api-unreachable flag feature-gate config label reserved rehearsal cgroup swap runtime certificate checkpoint workload drain unmanaged-pod local-data pending-snapshot failed-before rollback start unverified pod-rejected pod-restart new-pod'
    '--force[make warnings of all errors]'
    '--unattended[refuse what a person is warned of]'
  )
fi

_arguments $flags '--version[print the version]' '1:command:(list status check use rollback history install uninstall)' '2::version:->version' && return
[[ $state == version && $line[1] == (use|check) ]] && compadd latest ${installed#kubelet}
