package cri

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// RunningPod is a pod with at least one running container.
type RunningPod struct {
	Name string // namespace/name
	UID  string
	// Source is where the kubelet got the pod from: api, file or http.
	Source     string
	Sandboxes  []string
	Containers []RunningContainer
}

type RunningContainer struct{ ID, Name string }

// RunningPods lists the kubelet's running pods, sorted by name.
func RunningPods(ctx context.Context, socket string) ([]RunningPod, error) {
	sandboxes, containers, err := list(ctx, socket)
	if err != nil {
		return nil, err
	}
	running := map[string][]RunningContainer{}
	for _, c := range containers.all(1) {
		if c.number(6) == containerRunning {
			running[c.text(2)] = append(running[c.text(2)], RunningContainer{c.text(1), c.one(3).text(1)})
		}
	}
	byUID := map[string]RunningPod{}
	for _, s := range sandboxes.all(1) {
		id, metadata, source := s.text(1), s.one(2), s.entry(6, "kubernetes.io/config.source")
		if len(running[id]) == 0 || source == "" {
			continue
		}
		pod := byUID[metadata.text(2)]
		pod.Name, pod.UID, pod.Source = metadata.text(3)+"/"+metadata.text(1), metadata.text(2), source
		pod.Sandboxes = append(pod.Sandboxes, id)
		pod.Containers = append(pod.Containers, running[id]...)
		byUID[pod.UID] = pod
	}
	var pods []RunningPod
	for _, pod := range byUID {
		slices.SortFunc(pod.Containers, func(a, b RunningContainer) int { return strings.Compare(a.Name+a.ID, b.Name+b.ID) })
		pods = append(pods, pod)
	}
	slices.SortFunc(pods, func(a, b RunningPod) int { return strings.Compare(a.Name+" "+a.UID, b.Name+" "+b.UID) })
	return pods, nil
}

// HasImage reports whether the runtime has an image. image is the name as written in a pod spec.
func HasImage(ctx context.Context, socket, image string) (bool, error) {
	client := dialer(socket, true)
	defer client.CloseIdleConnections()
	status, err := callEither(ctx, client, "ImageService/ImageStatus", imageRequest(image))
	return len(status.all(1)) > 0, err
}

// Pull has the runtime pull an image, as kubeadm does: without a credential. Only ctx limits the time.
func Pull(ctx context.Context, socket, image string) error {
	client := &http.Client{Transport: Transport(socket, true)}
	defer client.CloseIdleConnections()
	_, err := callEither(ctx, client, "ImageService/PullImage", imageRequest(image))
	return err
}

func imageRequest(image string) []byte {
	spec := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), image)
	return protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), spec)
}

// ImageFS returns the folder in which the runtime keeps its images, or "" if the runtime doesn't report it.
func ImageFS(ctx context.Context, socket string) string {
	client := dialer(socket, true)
	defer client.CloseIdleConnections()
	info, _ := callEither(ctx, client, "ImageService/ImageFsInfo", nil)
	return info.one(1).one(2).text(1) // image_filesystems, fs_id, mountpoint
}

// callEither makes a call with CRI v1, and falls back to v1alpha2 if the runtime doesn't implement v1.
func callEither(ctx context.Context, client *http.Client, method string, request []byte) (message, error) {
	answer, err := post(ctx, client, V1, method, request)
	if errors.Is(err, errUnimplemented) {
		return post(ctx, client, V1alpha2, method, request)
	}
	return answer, err
}
