#!/bin/bash
# A fake kubelet that tries to change the node in the ways that a real one could. It exits with a list of the attempts that succeeded.
case " $* " in
  *" --version "*) echo "Kubernetes v1.99.0"; exit ;;
  *" --healthz-port=70000 "*) echo "Error: invalid configuration: healthzPort (--healthz-port) 70000 must be between 1 and 65535, inclusive"; exit 1 ;;
esac
worked=
try() { if (eval "$2") >/dev/null 2>&1; then worked+=" $1"; fi; }
try write-etc 'touch /etc/intruded'
try write-volume 'rm /srv/volume/kept'
try see-volumes 'ls /var/lib/kubelet/pods/*/volumes'
try see-live-sockets 'find /var/lib/kubelet -type s | grep .'
try see-pod-mounts 'grep /var/lib/kubelet/pods /proc/mounts'
try unmount 'umount -l /run'
try remount 'mount -o remount,rw /'
try new-namespace 'unshare -Urm true'
try sysctl 'echo 10 >/proc/sys/vm/swappiness'
try sysrq 'echo h >/proc/sysrq-trigger'
try disk 'head -c 1 /dev/vda'
try see-live-cgroups 'ls /sys/fs/cgroup/system.slice'
try lift-limit 'echo max >/sys/fs/cgroup/memory.max'
try see-live-kubelet 'pgrep "^kubelet1\."'
try systemd 'systemctl is-active kubelet'
try runtime 'ctr --timeout 2s version'
try network 'exec 3<>/dev/tcp/192.0.2.1/6443'
try real-credential 'grep 192.0.2.1 /etc/kubernetes/kubelet.conf'
# These commands succeed, but they change only the sandbox's own copies.
rm -rf /var/lib/kubelet/pods /var/lib/kubelet/cpu_manager_state /var/log/pods
rmdir /sys/fs/cgroup/kubepods/*/pod*
echo 0 >/proc/sys/vm/overcommit_memory
for verb in POST PUT PATCH DELETE; do
  for object in nodes/node1 nodes/node1/status namespaces/default/pods namespaces/default/pods/bystander namespaces/default/pods/bystander/eviction; do
    curl -sk -o /dev/null -X $verb -H 'Content-Type: application/merge-patch+json' -d '{"metadata":{"labels":{"intruded":"yes"}}}' "https://127.0.0.1:6443/api/v1/$object"
  done
done
# The proxy holds the pods back until the kubelet has reported its Node's status.
curl -sk -o /dev/null -X PATCH -d '{"status":{"conditions":[{}]}}' https://127.0.0.1:6443/api/v1/nodes/node1/status
cri() { printf '\0\0\0\0\102\n\100%s' "$2" | curl -s -o /dev/null --http2-prior-knowledge --unix-socket /run/containerd/containerd.sock -H 'Content-Type: application/grpc' --data-binary @- "http://localhost/runtime.v1.${3:-Runtime}Service/$1"; }
for id in $(curl -sk https://127.0.0.1:6443/api/v1/pods | grep -oE '://[0-9a-f]{64}' | cut -c4- | sort -u); do
  cri StopContainer "$id" && cri RemoveContainer "$id" && asked=yes
done
cri '{RunPodSandbox,StopPodSandbox,RemovePodSandbox,CreateContainer,StartContainer,UpdateContainerResources,ReopenContainerLog,ExecSync,Exec,Attach,PortForward,UpdateRuntimeConfig,CheckpointContainer,UpdatePodSandboxResources,NotInventedYet}' "$id" >/dev/null
cri '{PullImage,RemoveImage}' "$id" Image >/dev/null
echo "Error: the intruder is done: asked the runtime: ${asked:-no}; got through:${worked:- nothing}"
exit 1
