package upgrade

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/version"
)

// route is which of kubeadm's steps takes a node to a version.
type route struct {
	controlPlane bool
	// cluster is the version in kubeadm's ClusterConfiguration, and target that of the kubelet. The target has no Pin if
	// only a minor was asked for, and the node has no such kubelet.
	cluster, target version.Build
	apply           bool
	config          kubeadm.Cluster
}

func (r route) role() string {
	if r.controlPlane {
		return "control-plane"
	}
	return "worker"
}

// after is the version of the control plane after the step.
func (r route) after() version.Build {
	if r.apply {
		return r.target
	}
	return r.cluster
}

// step returns kubeadm's step with the operator's options.
func (r route) step(roots paths.Roots, o engine.Options) (kubeadm.Step, error) {
	if r.apply {
		return kubeadm.ReadStep(roots, r.target.Pin, o.KubeadmConfig)
	}
	return kubeadm.ReadStep(roots, "", o.KubeadmConfig)
}

// configMap is one of kubeadm's ConfigMaps, which every node may read.
type configMap struct {
	Metadata struct {
		ManagedFields []struct {
			Manager string
			Time    time.Time
		}
	}
	Data map[string]string
}

func readConfigMap(ctx context.Context, o *facts.Observer, n facts.Node, name string) (c configMap, err error) {
	kubeconfig := o.Credential(n.Launch, n.Joined)
	if kubeconfig == "" {
		return c, errNoCluster
	}
	client, err := o.Client(n.Launch, kubeconfig)
	if err != nil {
		return c, err
	}
	data, err := client.Fetch(ctx, "/api/v1/namespaces/kube-system/configmaps/"+name)
	if err == nil {
		err = json.Unmarshal(data, &c)
	}
	return c, err
}

var errNoCluster = errors.New("this node has not joined a cluster")

// readCluster asks for up to patience, since kubeadm's step may just have restarted the API server.
func readCluster(ctx context.Context, e *engine.Engine, n facts.Node, patience time.Duration) (kubeadm.Cluster, finding.Finding) {
	c, err := readConfigMap(ctx, e.Observer, n, "kubeadm-config")
	for deadline := time.Now().Add(patience); err != nil && ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(time.Second) {
		e.Progress("waiting for the API server")
		c, err = readConfigMap(ctx, e.Observer, n, "kubeadm-config")
	}
	const onlyKubelet = "if kubeadm does not manage this node, switch only its kubelet: kubelet-switch use VERSION"
	switch status := apiserver.Status(err); {
	case status == http.StatusNotFound, status == http.StatusForbidden, errors.Is(err, errNoCluster):
		return kubeadm.Cluster{}, finding.Kubeadm.Error("kubeadm's configuration can't be read from the cluster: " + err.Error()).WithHint(onlyKubelet)
	case err != nil:
		return kubeadm.Cluster{}, finding.Kubeadm.Error("kubeadm needs the API server: " + err.Error()).WithHint("try again once it answers")
	}
	config, _ := kubeadm.ParseCluster(c.Data["ClusterConfiguration"]) // kubeadm's dry run says what else is wrong
	if !version.Pinned(config.KubernetesVersion).IsZero() {
		return config, finding.Finding{}
	}
	return kubeadm.Cluster{}, finding.Kubeadm.Error("the ConfigMap kubeadm-config has no kubernetesVersion such as v1.34.3").WithHint(onlyKubelet)
}

// findRoute returns the route, or the finding that says why kubeadm can't take it. last is the previous run of the step.
func findRoute(ctx context.Context, e *engine.Engine, n facts.Node, j engine.Job, last state.Upgrade) (r route, why finding.Finding) {
	r.controlPlane = e.Observer.Roots.Exists(staticpod.File(staticpod.APIServer))
	var patience time.Duration
	if r.controlPlane && last.Before != nil {
		patience = engine.Rules(j.Options).Timeout
	}
	if r.config, why = readCluster(ctx, e, n, patience); why.ID != "" {
		return r, why
	}
	r.cluster = version.Pinned(r.config.KubernetesVersion)
	asked := j.Goal.Text()
	if j.Goal.IsLatest() {
		asked = r.cluster.Minor.String()
	}
	named, _ := version.Parse(asked)
	e.Observer.Probe(ctx, &n, named.Minor)
	k, _ := n.Kubelets.Pick(asked)
	r.target = cmp.Or(version.Pinned(k.Version), version.Pinned(asked), version.Build{Minor: named.Minor})
	// An apply that has not succeeded may have uploaded the version already.
	unfinished := last.Apply && !last.Done && last.Cluster == r.target.Pin
	r.apply = r.controlPlane && (unfinished || r.cluster.Minor.Before(r.target.Minor) || version.Compare(r.cluster.Pin, r.target.Pin) < 0)
	return r, r.refusal(j.Options)
}

func (r route) refusal(o engine.Options) finding.Finding {
	cluster, target := r.cluster.Minor, r.target.Minor
	refuse := func(message, hint string) finding.Finding {
		return finding.Kubeadm.Error("the cluster is at " + r.cluster.Pin + ", and " + message).Plain().WithHint(hint)
	}
	switch {
	case target.Major != cluster.Major || target.Minor > cluster.Minor+1:
		next := version.Minor{Major: cluster.Major, Minor: cluster.Minor + 1}
		return refuse("kubeadm can't skip a minor version on the way to "+target.String(),
			fmt.Sprintf("upgrade one minor version at a time: begin on a control-plane node with kubelet-switch upgrade %s --apply, and then upgrade the other nodes to %[1]s", next))
	case target.Before(cluster):
		return refuse("kubeadm upgrades a node to the cluster's version, not to "+target.String(),
			fmt.Sprintf("run: kubelet-switch upgrade %s; or switch only the kubelet: kubelet-switch use %s", cluster, target))
	case !r.controlPlane && cluster.Before(target):
		return refuse("its control plane must be upgraded before a worker", "first run on a control-plane node: kubelet-switch upgrade "+r.target.String()+" --apply")
	case r.apply && !o.Apply:
		return refuse("the step to "+r.target.String()+" is kubeadm upgrade apply, which changes the whole cluster and can't be undone",
			"to allow it, after a snapshot of etcd, run: kubelet-switch upgrade "+r.target.String()+" --apply")
	}
	return finding.Finding{}
}
