package cri

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Container is a running container.
type Container struct {
	ID string
	// Name is namespace/pod/container.
	Name    string
	PodUID  string
	Static  bool
	Created time.Time
	// Grace is how long it may go on running once a kubelet has begun to stop it.
	Grace time.Duration
}

// Containers lists the running containers, sorted by name. It asks the runtime, not the cluster: a pod's status can be
// stale, and the API server may be one of these containers.
func Containers(ctx context.Context, socket string) ([]Container, error) {
	sandboxes, containers, err := list(ctx, socket)
	if err != nil {
		return nil, err
	}
	pods, running := readyPods(sandboxes), []Container{}
	for _, c := range containers.all(1) {
		pod, ready := pods[c.text(2)]
		if !ready || c.number(6) != containerRunning {
			continue
		}
		grace, _ := strconv.ParseInt(c.entry(9, "io.kubernetes.pod.terminationGracePeriod"), 10, 32)
		running = append(running, Container{
			ID: c.text(1), Name: pod.name + "/" + c.one(3).text(1), PodUID: pod.uid, Static: pod.static,
			Created: time.Unix(0, int64(c.number(7))), Grace: time.Duration(grace) * time.Second,
		})
	}
	slices.SortFunc(running, func(a, b Container) int { return strings.Compare(a.Name, b.Name) })
	return running, nil
}

// containerRunning is the CRI's CONTAINER_RUNNING state.
const containerRunning = 1

// list returns all of the runtime's sandboxes and containers.
func list(ctx context.Context, socket string) (sandboxes, containers message, err error) {
	client := dialer(socket, true)
	defer client.CloseIdleConnections()
	sandboxes, err = callEither(ctx, client, "RuntimeService/ListPodSandbox", nil)
	if err != nil {
		return nil, nil, err
	}
	containers, err = callEither(ctx, client, "RuntimeService/ListContainers", nil)
	return sandboxes, containers, err
}

type pod struct {
	name, uid string
	static    bool
}

// readyPods returns the ready pods by sandbox ID. Only a pod's newest sandbox counts: the one it replaces may still run.
func readyPods(sandboxes message) map[string]pod {
	newest := map[string]message{}
	for _, s := range sandboxes.all(1) {
		if name := s.one(2).text(3) + "/" + s.one(2).text(1); s.number(4) >= newest[name].number(4) {
			newest[name] = s
		}
	}
	const sandboxReady = 0
	pods := map[string]pod{}
	for name, s := range newest {
		if s.number(3) == sandboxReady {
			source := s.entry(6, "kubernetes.io/config.source")
			pods[s.text(1)] = pod{name, s.one(2).text(2), source == "file" || source == "http"}
		}
	}
	return pods
}
