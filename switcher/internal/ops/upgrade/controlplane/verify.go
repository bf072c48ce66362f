package controlplane

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/staticpod"
)

// startAllowance is what kubeadm's startup probes give a component.
const startAllowance = 250 * time.Second

// Verify waits until this node's API server is ready, and each component runs as its manifest says. If upgraded is set, that
// must be at the target version. It returns the zero Finding if so.
func (u Upgrade) Verify(ctx context.Context, upgraded bool) finding.Finding {
	for start := time.Now(); ; time.Sleep(time.Second) {
		u.ForgetClients() // kubeadm may have rewritten the credential
		component, err := u.firstUnready(ctx, upgraded && !u.Step.Skips(kubeadm.ControlPlanePhase))
		if err == nil {
			return finding.Finding{}
		}
		limit := u.Limit
		if _, isAPI := errors.AsType[*apiserver.Error](err); isAPI && apiserver.Status(err) == 0 {
			limit = max(limit, startAllowance)
		}
		u.Progress("waiting for " + component + " to be ready")
		if time.Since(start) < limit {
			continue
		}
		lead := component + " is not ready after kubeadm's step"
		message := lead + ": " + err.Error()
		if said := u.lastError(component); said != "" {
			message += "; its last error: " + said
		}
		return finding.Component.Error(message).Publicly(lead).At(finding.Source{File: staticpod.File(component)}).
			WithHint("repair its manifest, for which kubeadm's backup has the previous one; record the repair in kubeadm's configuration, and run this again")
	}
}

func (u Upgrade) firstUnready(ctx context.Context, upgraded bool) (component string, err error) {
	server, err := u.OwnServer(u.Node)
	if server == nil {
		return staticpod.APIServer, cmp.Or(err, errors.New("its manifest is missing, or has no address"))
	}
	defer server.Close()
	if err := server.Ready(ctx); err != nil {
		return staticpod.APIServer, err
	}
	for _, name := range append(slices.Clone(staticpod.Components), staticpod.Etcd) {
		pod, err := staticpod.Read(u.Roots, staticpod.File(name))
		switch container := pod.Container(name); {
		case name == staticpod.Etcd && !u.upgradesEtcd():
		case err != nil:
			return name, err
		case upgraded && name != staticpod.Etcd && !isAt(container, u.Target):
			return name, fmt.Errorf("its image is %s, and not %s", container.Image, u.Target.Pin)
		default:
			if err := mirrorIsReady(ctx, server, pod.Metadata.Name, container); err != nil {
				return name, err
			}
		}
	}
	return "", nil
}

// mirrorIsReady asks the kubelet's own report on a static pod.
func mirrorIsReady(ctx context.Context, server *apiserver.Client, pod string, want staticpod.Container) error {
	var mirror struct {
		staticpod.Pod
		Status struct {
			ContainerStatuses []struct {
				Name  string
				Ready bool
				State struct {
					Waiting struct{ Reason, Message string }
				}
			}
		}
	}
	data, err := server.Fetch(ctx, systemPods+"/"+pod+"-"+server.NodeName)
	if err == nil {
		err = json.Unmarshal(data, &mirror)
	}
	if err != nil {
		return err
	}
	// A webhook may change a mirror pod's registry.
	if runs := mirror.Container(want.Name); runs.Version() != want.Version() {
		return errors.New("the kubelet still runs " + runs.Image)
	}
	for _, s := range mirror.Status.ContainerStatuses {
		if s.Name == want.Name && s.Ready {
			return nil
		} else if w := s.State.Waiting; s.Name == want.Name && w.Reason != "" {
			return errors.New(strings.TrimSuffix(w.Reason+": "+w.Message, ": "))
		}
	}
	return errors.New("its container is not ready")
}

// lastError returns the last error in the log of a component's newest container, or "".
func (u Upgrade) lastError(component string) string {
	const tail = 256 << 10
	dir, _ := u.Roots.Resolve(paths.PodLogs)
	files, _ := filepath.Glob(filepath.Join(dir, "kube-system_"+component+"-*", component, "*.log"))
	var newest os.FileInfo
	var file string
	for _, name := range files {
		if info, err := os.Stat(name); err == nil && info.Size() > 0 && (newest == nil || info.ModTime().After(newest.ModTime())) {
			newest, file = info, name
		}
	}
	f, err := os.Open(file)
	if err != nil {
		return ""
	}
	defer f.Close()
	data, _ := io.ReadAll(io.NewSectionReader(f, max(0, newest.Size()-tail), tail))
	var text strings.Builder
	for line := range strings.Lines(string(data)) {
		// The runtime begins each line with a time, a stream and a tag.
		if parts := strings.SplitN(line, " ", 4); len(parts) == 4 && (parts[1] == "stderr" || parts[1] == "stdout") {
			text.WriteString(parts[3])
		}
	}
	return log.LastError(text.String(), "")
}
