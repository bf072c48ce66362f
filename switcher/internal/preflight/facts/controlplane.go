package facts

import (
	"cmp"
	"context"
	"errors"
	"net"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/etcd"
	"kubelet-switch/switcher/internal/sys/staticpod"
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
	c.APIServer, c.Etcd = podOf(staticpod.APIServer), podOf(staticpod.Etcd)
	if c.APIServer != "" {
		c.Address = staticpod.Find(o.Roots, n.Launch.Manifests(), staticpod.APIServer).Container(staticpod.APIServer).Flag("advertise-address")
	}
	if c.Etcd == "" {
		return
	}
	access, err := o.EtcdAccess(staticpod.Find(o.Roots, n.Launch.Manifests(), staticpod.Etcd))
	if err == nil {
		c.Members, err = etcd.Ask(ctx, access)
	}
	if err != nil {
		c.MembersUnknown = err.Error()
	}
}

// EtcdAccess reaches etcd with the certificate of a pod: an API server, or else a member of etcd, whose certificate kubeadm
// makes for clients too.
func (o *Observer) EtcdAccess(pod staticpod.Pod) (a etcd.Access, err error) {
	c, urls := pod.Container(staticpod.Etcd), "advertise-client-urls"
	files := map[string]*[]byte{"trusted-ca-file": &a.CA, "cert-file": &a.Cert, "key-file": &a.Key}
	if server := pod.Container(staticpod.APIServer); server.Name != "" {
		c, urls = server, "etcd-servers"
		files = map[string]*[]byte{"etcd-cafile": &a.CA, "etcd-certfile": &a.Cert, "etcd-keyfile": &a.Key}
	}
	if c.Flag(urls) == "" {
		return a, errors.New("the manifest has no --" + urls)
	}
	a.URLs, a.Transport = strings.Split(c.Flag(urls), ","), o.Transport
	for flag, into := range files {
		if c.Flag(flag) == "" {
			continue
		}
		file, _ := pod.Locate(c, c.Flag(flag))
		if *into, err = o.Roots.Read(cmp.Or(file, c.Flag(flag))); err != nil {
			return a, err
		}
	}
	return a, nil
}

// OwnServer returns a client of the API server that runs on this node as a static pod, or nil if there is none.
func (o *Observer) OwnServer(n Node) (*apiserver.Client, error) {
	address := staticpod.Find(o.Roots, n.Launch.Manifests(), staticpod.APIServer).Container(staticpod.APIServer).Address()
	kubeconfig := o.Credential(n.Launch, n.Joined)
	if address == "" || kubeconfig == "" {
		return nil, nil
	}
	client, err := o.Client(n.Launch, kubeconfig)
	if err != nil {
		return nil, err
	}
	return client.At(address)
}
