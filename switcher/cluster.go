package switcher

import (
	"cmp"
	"context"
	"os"
	"path"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/checks"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
)

// kubeconfig returns the credential to use, or nothing for a kubelet that has no cluster.
func (m *machine) kubeconfig(n node) string {
	if m.Kubeconfig != "" {
		return path.Join("/", m.Kubeconfig)
	}
	if _, named := n.Launch.Flag("kubeconfig"); n.Joined && (named || m.roots.Exists(paths.Kubeconfig)) {
		return flagPath(n.Launch, "kubeconfig", paths.Kubeconfig)
	}
	return ""
}

// client reaches the cluster as the kubelet does. A snapshot is judged with the live node's credential.
func (m *machine) client(l launch.Launch, kubeconfig string) (*apiserver.Client, error) {
	if c := m.clients[kubeconfig]; c != nil {
		return c, nil
	}
	hostname, _ := os.Hostname()
	access := apiserver.Access{
		Roots: paths.Under(m.roots.Data), Kubeconfig: kubeconfig, Plugins: m.Root == "", Env: l.LookupEnv,
		NodeName: strings.ToLower(cmp.Or(strings.TrimSpace(l.Get("hostname-override", "").Value), hostname)),
	}
	// Another's certificate doesn't name the node, but the kubelet's own may.
	if own := flagPath(l, "kubeconfig", paths.Kubeconfig); own != kubeconfig {
		if c, err := m.client(l, own); err == nil {
			access.NodeName = c.NodeName
		}
	}
	c, err := apiserver.New(access)
	if err == nil {
		m.clients[kubeconfig] = c
	}
	return c, err
}

// questions are what to ask the cluster, beyond the versions of its API servers.
type questions struct{ node, pods bool }

// ask sends all its requests at once, so that a server that hangs costs one time limit.
func (m *machine) ask(ctx context.Context, n node, q questions) checks.Cluster {
	given, _ := m.servers()
	c := checks.Cluster{Servers: given, Kubeconfig: m.kubeconfig(n)}
	if c.Kubeconfig == "" {
		return c
	}
	client, err := m.client(n.Launch, c.Kubeconfig)
	if err == nil {
		if m.Kubeconfig == "" {
			bootstrap := n.Launch.Get("bootstrap-kubeconfig", "").Value
			c.Expiry, c.Renewable = client.Expiry, bootstrap != "" && m.roots.Exists(bootstrap)
		}
		var wg sync.WaitGroup
		if q.node {
			wg.Go(func() {
				found, err := client.Node(ctx)
				if m.apiAway = err != nil && apiserver.Status(err) == 0; err == nil {
					c.Node = &found
				}
			})
		}
		if q.pods {
			wg.Go(func() {
				var err error
				if c.Pods, err = client.Pods(ctx); err != nil {
					c.PodsUnknown = err.Error()
				}
			})
		}
		if given == nil {
			c.Servers, c.Unasked, err = client.Servers(ctx)
		}
		wg.Wait()
	}
	if err != nil && given == nil {
		c.Unreachable = err.Error()
		c.ManifestPath = path.Join("/", n.Launch.Get("pod-manifest-path", "staticPodPath").Or(paths.Manifests), "kube-apiserver.yaml")
		c.Manifest = m.manifestServer(c.ManifestPath)
	}
	return c
}

// manifestServer returns the version in the image tag of a static pod's API server, if there is one.
func (m *machine) manifestServer(file string) *Server {
	var pod struct {
		Spec struct {
			Containers []struct{ Name, Image string }
		}
	}
	if data, err := m.roots.Read(file); err != nil || yaml.Unmarshal(data, &pod) != nil {
		return nil
	}
	for _, c := range pod.Spec.Containers {
		image, _, _ := strings.Cut(c.Image, "@")
		tag := strings.ReplaceAll(image[strings.LastIndexByte(image, ':')+1:], "_", "+") // a tag can't hold a plus
		if v, err := kubever.Parse(tag); err == nil && strings.Contains(c.Name+image, "kube-apiserver") {
			return &Server{Version: tag, Minor: v.Minor}
		}
	}
	return nil
}
