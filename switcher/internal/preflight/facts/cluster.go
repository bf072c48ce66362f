package facts

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/version"
)

// Credential returns the kubeconfig to use, or "" for a kubelet that has no cluster.
func (o *Observer) Credential(l launch.Launch, joined bool) string {
	if o.Kubeconfig != "" {
		return path.Join("/", o.Kubeconfig)
	}
	_, named := l.Flag("kubeconfig")
	if joined && (named || o.Roots.Exists(paths.Kubeconfig)) {
		return l.Path("kubeconfig", "", paths.Kubeconfig)
	}
	return ""
}

// Client connects to the cluster as the kubelet does. A snapshot is checked with the live node's credential.
func (o *Observer) Client(l launch.Launch, kubeconfig string) (*apiserver.Client, error) {
	o.clientsMu.Lock()
	defer o.clientsMu.Unlock()
	return o.client(l, kubeconfig)
}

// NodeName returns the name of the Node that a credential is for.
func (o *Observer) NodeName(kubeconfig string) string {
	l := o.Launch()
	if client, err := o.Client(l, kubeconfig); err == nil {
		return client.NodeName
	}
	return nodeName(l)
}

func nodeName(l launch.Launch) string {
	hostname, _ := os.Hostname()
	return strings.ToLower(cmp.Or(strings.TrimSpace(l.Get("hostname-override", "").Value), hostname))
}

func (o *Observer) client(l launch.Launch, kubeconfig string) (*apiserver.Client, error) {
	if c := o.clients[kubeconfig]; c != nil {
		return c, nil
	}
	access := apiserver.Access{
		Roots: paths.Under(o.Roots.Data), Kubeconfig: kubeconfig, Plugins: !o.Tree, Env: l.LookupEnv, Transport: o.Transport,
		NodeName: nodeName(l), KubeletDir: l.KubeletDir(),
	}
	// The certificate of another kubeconfig doesn't name the node, but the kubelet's own may.
	if own := l.Path("kubeconfig", "", paths.Kubeconfig); own != kubeconfig {
		if c, err := o.client(l, own); err == nil {
			access.NodeName = c.NodeName
		}
	}
	c, err := apiserver.New(access)
	if err != nil {
		return nil, err
	}
	if o.clients == nil {
		o.clients = map[string]*apiserver.Client{}
	}
	o.clients[kubeconfig] = c
	return c, nil
}

// ForgetClients drops the cached clients, so the credentials are read again: the kubelet may have renewed its certificate.
func (o *Observer) ForgetClients() {
	o.clientsMu.Lock()
	defer o.clientsMu.Unlock()
	o.clients = nil
}

func (o *Observer) askCluster(ctx context.Context, l launch.Launch, kubeconfig string, q Questions) Cluster {
	c := Cluster{Servers: q.Servers, Kubeconfig: kubeconfig}
	if kubeconfig == "" {
		return c
	}
	client, err := o.Client(l, kubeconfig)
	if err == nil {
		err = c.ask(ctx, client, q)
		if len(c.Servers)+len(c.Unasked) > 1 && q.Servers == nil {
			c.Own = client.OwnServer(ctx, staticpod.Find(o.Roots, l.Manifests(), staticpod.APIServer).Container(staticpod.APIServer).Address())
		}
		c.Pods = slices.DeleteFunc(c.Pods, func(p apiserver.Pod) bool { return o.isOwn(p.UID) })
		if q.Drain {
			client.ForeseeDrain(ctx, c.Pods, c.OldestServer())
		}
	} else if q.Node {
		c.NodeUnknown = err.Error()
	}
	if client != nil && o.Kubeconfig == "" {
		bootstrap := l.Path("bootstrap-kubeconfig", "", "")
		c.Expiry, c.Renewable = client.Expiry, bootstrap != "" && o.Roots.Exists(bootstrap)
	}
	if err != nil && q.Servers == nil {
		c.Unreachable = err.Error()
		c.ManifestPath = path.Join(l.Path("pod-manifest-path", "staticPodPath", paths.Manifests), "kube-apiserver.yaml")
		c.Manifest = o.manifestServer(c.ManifestPath)
	}
	return c
}

// OldestServer returns the minor version of the oldest API server, if any is known.
func (c Cluster) OldestServer() version.Minor {
	if len(c.Servers) == 0 {
		return version.Minor{}
	}
	oldest, _ := version.Span(c.Servers)
	return oldest.Minor
}

// serverFailed reports a 5xx error, which is worth a retry. The client has already waited for a busy or hanging server.
func serverFailed(err error) bool { return apiserver.Status(err) >= http.StatusInternalServerError }

// ask sends all its requests at once. It fails only if no API server gives its version.
func (c *Cluster) ask(ctx context.Context, client *apiserver.Client, q Questions) (err error) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if q.Node {
		wg.Go(func() {
			status, err := again(ctx, func() (apiserver.NodeStatus, error) { return client.Node(ctx) }, serverFailed)
			if err != nil {
				c.NodeUnknown = err.Error()
				return
			}
			c.Node = &status
		})
	}
	if q.Pods {
		wg.Go(func() {
			var err error
			if c.Pods, err = again(ctx, func() ([]apiserver.Pod, error) { return client.Pods(ctx) }, serverFailed); err != nil {
				c.PodsUnknown = err.Error()
			}
		})
	}
	if q.Servers == nil {
		c.Servers, c.Unasked, err = client.Servers(ctx)
	}
	return err
}

// manifestServer returns the version in the image tag of a static pod's API server, if there is one.
func (o *Observer) manifestServer(file string) *version.Server {
	pod, _ := staticpod.Read(o.Roots, file)
	for _, c := range pod.Spec.Containers {
		if v, err := version.Parse(c.Version()); err == nil && strings.Contains(c.Name+c.Image, staticpod.APIServer) {
			return &version.Server{Version: c.Version(), Minor: v.Minor}
		}
	}
	return nil
}
