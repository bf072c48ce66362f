# One pod of each kind for which the full rehearsal must make a prediction. All use the only image that the guest has.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: c, image: "localhost/pause:1", resources: {requests: {cpu: 10m, memory: 8Mi}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      terminationGracePeriodSeconds: 1
      hostNetwork: true
      containers:
        - {name: c, image: "localhost/pause:1", resources: {limits: {cpu: 200m, memory: 64Mi}}, volumeMounts: [{name: runtime, mountPath: /runtime.sock}]}
      volumes: [{name: runtime, hostPath: {path: /run/containerd/containerd.sock, type: Socket}}]
---
apiVersion: v1
kind: Pod
metadata: {name: probed-http}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: c
      image: localhost/pause:1
      command: [/bin/busybox, httpd, -f, -p, "8080", -h, /etc]
      startupProbe: {httpGet: {port: 8080, path: /hosts}, timeoutSeconds: 20, failureThreshold: 30}
      livenessProbe: {httpGet: {port: 8080, path: /hosts}, timeoutSeconds: 20, periodSeconds: 5, failureThreshold: 2}
---
apiVersion: v1
kind: Pod
metadata: {name: probed-tcp}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: c
      image: localhost/pause:1
      command: [/bin/busybox, httpd, -f, -p, "8080"]
      livenessProbe: {tcpSocket: {port: 8080}, initialDelaySeconds: 10, timeoutSeconds: 20, periodSeconds: 2, failureThreshold: 1}
      # The container serves no gRPC, so this pod never becomes ready.
      readinessProbe: {grpc: {port: 8080}, periodSeconds: 30}
---
apiVersion: v1
kind: Pod
metadata: {name: probed-exec}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: c
      image: localhost/pause:1
      livenessProbe: {exec: {command: [/bin/busybox, "true"]}, timeoutSeconds: 60, periodSeconds: 30}
---
apiVersion: v1
kind: Secret
metadata: {name: word}
stringData: {word: sesame}
---
apiVersion: v1
kind: Pod
metadata: {name: volumes}
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {fsGroup: 2000}
  containers:
    - name: c
      image: localhost/pause:1
      command: [/bin/busybox, sh, -c, "for d in /scratch /memory /host; do [ -e $d/kept ] || echo data >$d/kept; done; exec /bin/busybox sleep 999999"]
      volumeMounts: [{name: secret, mountPath: /secret}, {name: scratch, mountPath: /scratch}, {name: memory, mountPath: /memory}, {name: host, mountPath: /host}]
    - {name: second, image: "localhost/pause:1"}
  volumes:
    - {name: secret, secret: {secretName: word}}
    - {name: scratch, emptyDir: {}}
    - {name: memory, emptyDir: {medium: Memory}}
    - {name: host, hostPath: {path: /srv/volume, type: DirectoryOrCreate}}
