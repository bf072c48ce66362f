package facts

import (
	"context"
	"errors"
	"net"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/etcd"
	"kubelet-switch/switcher/internal/version"
)

// ControlPlane is the part of the control plane that runs on this node as static pods.
type ControlPlane struct {
	// APIServer and Etcd are pods, as namespace/name. Each is empty if it does not run here.
	APIServer, Etcd string
	// Address is the one that the API server advertises.
	Address string
	// Members are the other members of etcd. MembersUnknown says why they could not be asked.
	Members        etcd.Cluster
	MembersUnknown string
}

// IsOwn reports whether a server, one of all, is the API server on this node.
func (c ControlPlane) IsOwn(s version.Server, all []version.Server) bool {
	host, _, _ := net.SplitHostPort(s.Address)
	return c.APIServer != "" && (len(all) == 1 || host == c.Address)
}

// AskControlPlane sets n.ControlPlane. It comes after Ask, which lists the containers.
func (o *Observer) AskControlPlane(ctx context.Context, n *Node) {
	podOf := func(component string) string {
		i := slices.IndexFunc(n.Containers, func(c cri.Container) bool { return c.Static && path.Base(c.Name) == component })
		if i < 0 {
			return ""
		}
		return path.Dir(n.Containers[i].Name)
	}
	c := &n.ControlPlane
	c.APIServer, c.Etcd = podOf(cri.APIServer), podOf(cri.Etcd)
	if c.APIServer != "" {
		c.Address = o.commandOf(*n, cri.APIServer).Get("advertise-address", "").Value
	}
	if c.Etcd == "" {
		return
	}
	access, err := o.etcdAccess(o.commandOf(*n, cri.Etcd))
	if err == nil {
		c.Members, err = etcd.Ask(ctx, access)
	}
	if err != nil {
		c.MembersUnknown = err.Error()
	}
}

// commandOf returns the command line of a static pod's container. It is empty if no manifest has that container.
func (o *Observer) commandOf(n Node, container string) launch.Launch {
	names, _ := o.Roots.List(n.Launch.Manifests())
	for _, name := range names {
		var pod struct {
			Spec struct {
				Containers []struct {
					Name          string
					Command, Args []string
				}
			}
		}
		data, _ := o.Roots.Read(path.Join(n.Launch.Manifests(), name))
		_ = yaml.Unmarshal(data, &pod) // the kubelet runs no pod from a file that can't be read
		for _, c := range pod.Spec.Containers {
			if c.Name == container && !strings.HasPrefix(name, ".") {
				return launch.Launch{}.WithArgs(append(c.Command, c.Args...))
			}
		}
	}
	return launch.Launch{}
}

// etcdAccess uses the member's own certificate, which kubeadm makes for clients too, and mounts at its path on the node.
func (o *Observer) etcdAccess(command launch.Launch) (a etcd.Access, err error) {
	a.URL, _, _ = strings.Cut(command.Get("advertise-client-urls", "").Value, ",")
	if a.URL == "" {
		return a, errors.New("its manifest has no --advertise-client-urls")
	}
	for flag, into := range map[string]*[]byte{"trusted-ca-file": &a.CA, "cert-file": &a.Cert, "key-file": &a.Key} {
		if file := command.Get(flag, "").Value; file != "" {
			if *into, err = o.Roots.Read(file); err != nil {
				return a, err
			}
		}
	}
	return a, nil
}
