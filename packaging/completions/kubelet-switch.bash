# shellcheck shell=bash
# This script never runs kubelet-switch, so pressing Tab can't start a switch.
_kubelet_switch() {
  local now=${COMP_WORDS[COMP_CWORD]} command='' words='' word
  local commands='list status check use upgrade rollback restart add remove history fleet install uninstall version'
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ -z $command && " $commands " == *" $word "* ]] && command=$word
  done
  case ${COMP_WORDS[COMP_CWORD - 1]} in
    --root) mapfile -t COMPREPLY < <(compgen -d -- "$now"); return ;;
    --kubeconfig | --kubeadm-config) mapfile -t COMPREPLY < <(compgen -f -- "$now"); return ;;
    --api-version | --timeout | --soak | --mirror | --sha256 | --context | --selector | -l | --image | --concurrency) ;;
    --rehearsal) words='full config' ;;
    -o | --output) words='text json wide prometheus' ;;
    --ignore)
      words='skew api-unreachable flag feature-gate config label reserved rehearsal cgroup swap runtime certificate
        checkpoint workload drain unmanaged-pod local-data pending-snapshot failed-before rollback start unverified pod-rejected pod-restart new-pod eviction control-plane dropped-setting manifest component addon etcd removed-api'
      ;;
    *)
      if [[ $now == -* ]]; then
        words='--help --output --root --kubeconfig --api-version --timeout --verbose'
        [[ $command == check || $command == use || $command == upgrade ]] && words+=' --add'
        [[ $command == check || $command == use || $command == upgrade || $command == add ]] && words+=' --mirror --sha256'
        case $command in
          check | use | upgrade | rollback | restart) words+=' --dry-run --fix --drain --no-restart --rehearsal --soak --ignore --force --unattended' ;;
          '') words+=' --version' ;;
        esac
        case $command in
          upgrade) words+=' --apply --kubeadm-only --keep-settings --kubeadm-config' ;;
          restart) words+=' --last-good' ;;
          install) words+=' --dry-run' ;;
          uninstall) words+=' --dry-run --purge' ;;
          check) words+=' --publish --exit-zero --install' ;;
          fleet)
            words='--help --output --kubeconfig --api-version --timeout --context --selector --image --mirror --ignore --fix --dry-run
              --yes --concurrency --kubelet-only --keep-settings --kubeadm-config'
            ;;
        esac
      elif [[ -z $command ]]; then
        words=$commands
      elif [[ $command == fleet ]]; then
        words='survey upgrade'
      elif [[ $command == add ]]; then
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -f -- "$now"); return
      elif [[ $command == use || $command == upgrade || $command == check || $command == remove ]]; then
        [[ $command == remove ]] || words=latest
        for word in /usr/bin/kubelet[0-9]* /var/lib/kubelet-switch/kubelets/v*; do
          [[ $command != remove && $word =~ /kubelet([0-9]+\.[0-9]+)$ || $word =~ /v([0-9].*)$ ]] && words+=" ${BASH_REMATCH[1]}"
        done
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$now")
}
complete -F _kubelet_switch kubelet-switch
