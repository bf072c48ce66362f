// Package cri asks the container runtime what it speaks and what it runs. It only reads.
// The field numbers are those of api.proto in k8s.io/cri-api, alike in v1 and v1alpha2.
package cri

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
)

// The versions of the CRI.
const (
	V1       = "v1"
	V1alpha2 = "v1alpha2"
)

// Runtime is what a container runtime says of itself.
type Runtime struct {
	Socket string
	Down   string // why it doesn't answer
	Name   string // with its version
	APIs   []string
	// Driver is systemd or cgroupfs, if that could be learned.
	Driver string
	// ReportsDriver means that it gives its driver to a kubelet that asks.
	ReportsDriver bool
}

// Socket returns the path in an endpoint, if it is a Unix socket's.
func Socket(endpoint string) (string, bool) {
	socket := strings.TrimPrefix(endpoint, "unix://")
	return socket, strings.HasPrefix(socket, "/")
}

// Ask never fails: a runtime that can't be asked is Down.
func Ask(ctx context.Context, socket string) Runtime {
	client := dialer(socket, true)
	defer client.CloseIdleConnections()
	r := Runtime{Socket: socket}
	for _, api := range []string{V1, V1alpha2} {
		version, err := call(ctx, client, api, "Version", nil)
		if err == nil {
			r.APIs, r.Name = append(r.APIs, api), version.text(2)+" "+version.text(3)
		} else if !errors.Is(err, errUnimplemented) {
			return Runtime{Socket: socket, Down: err.Error()}
		}
	}
	if len(r.APIs) == 0 {
		return r
	}
	if config, err := call(ctx, client, V1, "RuntimeConfig", nil); err == nil && len(config.all(1)) > 0 {
		r.Driver, r.ReportsDriver = driver(config.one(1).number(1) == 0), true
	} else if strings.HasPrefix(r.Name, "cri-o") {
		r.Driver = crioDriver(ctx, socket)
	} else if status, err := call(ctx, client, r.APIs[0], "Status", []byte{1 << 3, 1}); err == nil { // verbose: true
		r.Driver = containerdDriver(status.entry(2, "config"))
	}
	return r
}

func driver(systemd bool) string {
	if systemd {
		return "systemd"
	}
	return "cgroupfs"
}

func containerdDriver(config string) string {
	var c struct {
		SystemdCgroup bool
		Containerd    struct {
			DefaultRuntimeName string
			Runtimes           map[string]struct {
				RuntimeType string
				Options     struct{ SystemdCgroup bool }
			}
		}
	}
	if json.Unmarshal([]byte(config), &c) != nil {
		return ""
	}
	runtime := c.Containerd.Runtimes[c.Containerd.DefaultRuntimeName]
	if !strings.Contains(runtime.RuntimeType, "runc") && !c.SystemdCgroup {
		return ""
	}
	return driver(c.SystemdCgroup || runtime.Options.SystemdCgroup)
}

// crioDriver is for CRI-O before 1.28, which has plain HTTP on the same socket.
func crioDriver(ctx context.Context, socket string) string {
	client := dialer(socket, false)
	defer client.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/info", nil)
	if err != nil {
		return ""
	}
	response, err := client.Do(request)
	if err != nil {
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	var info struct {
		Driver string `json:"cgroup_driver"`
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, maxResponse)).Decode(&info) // unknown, then
	return info.Driver
}
