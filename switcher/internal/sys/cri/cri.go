// Package cri asks the container runtime which CRI versions it supports, what it runs and which images it has. Only Pull
// changes anything. It also provides both sides of a unary gRPC call, for code that relays CRI calls.
//
// The field numbers come from api.proto in k8s.io/cri-api, and are the same in v1 and v1alpha2.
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

// Runtime is what a container runtime reports about itself.
type Runtime struct {
	Socket string
	Down   string // why it doesn't answer
	Name   string // with its version
	APIs   []string
	// Driver is the cgroup driver, systemd or cgroupfs. It is empty if it can't be determined.
	Driver string
	// ReportsDriver is true if the runtime reports its cgroup driver to a kubelet, through RuntimeConfig.
	ReportsDriver bool
}

// Socket returns the path in an endpoint, if it is a Unix socket's.
func Socket(endpoint string) (string, bool) {
	socket := strings.TrimPrefix(endpoint, "unix://")
	return socket, strings.HasPrefix(socket, "/")
}

// Ask queries the runtime at socket. It returns no error: if the runtime doesn't answer, Down says why.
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
	_ = json.NewDecoder(io.LimitReader(response.Body, maxResponse)).Decode(&info) // on failure the driver is unknown
	return info.Driver
}
