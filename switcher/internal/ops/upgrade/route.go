package upgrade

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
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
	// cluster is the version in kubeadm's ClusterConfiguration, and target the one that kubeadm's step is for. That is also the
	// version of the kubelet, unless the control plane goes there via others. A build has no Pin if only its minor was asked
	// for, and the node has no such kubelet.
	cluster, target, kubelet version.Build
	via                      []version.Build
	apply                    bool
	// assumed means that a dry run takes the control plane for upgraded, although it is not yet.
	assumed bool
	config  kubeadm.Cluster
}

func (r route) role() string {
	if r.controlPlane {
		return "control-plane"
	}
	return "worker"
}

// after is the version of the control plane after the step.
func (r route) after() version.Build {
	if r.apply || r.assumed {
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
	installed := func(asked string) version.Build {
		named, _ := version.Parse(asked)
		e.Observer.Probe(ctx, &n, named.Minor)
		k, _ := n.Kubelets.Pick(asked)
		return cmp.Or(version.Pinned(version.Reported(k.Version)), version.Pinned(asked), version.Build{Minor: named.Minor})
	}
	r.kubelet = installed(map[bool]string{true: r.cluster.Minor.String(), false: j.Goal.Text()}[j.Goal.IsLatest()])
	r.assumed = j.DryRun && e.Servers != nil && r.isBehind(r.kubelet)
	via := j.Options.Via
	for next := r.cluster.Minor.Next(); r.assumed && j.Options.Via == nil && next.Major == r.kubelet.Minor.Major && next.Before(r.kubelet.Minor); next = next.Next() {
		via = append(via, next.String())
	}
	for _, text := range via {
		if text == r.cluster.Minor.String() { // another node has applied it
			text = r.cluster.Pin
		}
		r.via = append(r.via, installed(text))
	}
	r.target = append(slices.Clip(r.via), r.kubelet)[0]
	// An apply that has not succeeded may have uploaded the version already.
	unfinished := last.Apply && !last.Done && last.Cluster == r.target.Pin
	r.apply = r.controlPlane && (unfinished || r.isBehind(r.target)) && (j.Options.Apply || !r.assumed)
	return r, r.refusal(n.Current(), j.Options)
}

func (r route) isBehind(b version.Build) bool {
	return r.cluster.Minor.Before(b.Minor) || version.Compare(r.cluster.Pin, b.Pin) < 0
}

func (r route) refusal(current version.Minor, o engine.Options) finding.Finding {
	cluster, target := r.cluster.Minor, r.target.Minor
	refuse := func(message, hint string) finding.Finding {
		return finding.Kubeadm.Error("the cluster is at " + r.cluster.Pin + ", and " + message).Plain().WithHint(hint)
	}
	switch {
	case target.Major != cluster.Major:
		return refuse("no upgrade to "+target.String()+" is known", "check the version")
	case cluster.Next().Before(target):
		return refuse("kubeadm can't skip a minor version on the way to "+target.String(), commands(cluster, cmp.Or(current, cluster), r.target))
	case target.Before(cluster):
		return refuse("kubeadm upgrades a node to the cluster's version, not to "+target.String(),
			fmt.Sprintf("run: kubelet-switch upgrade %s; or switch only the kubelet: kubelet-switch use %s", cluster, target))
	case !r.controlPlane && cluster.Before(target) && !r.assumed:
		return refuse("its control plane must be upgraded before a worker", "first run on a control-plane node: kubelet-switch upgrade "+r.target.String()+
			" --apply\nto check this node before that, add --dry-run --api-version "+target.String())
	case r.apply && !o.Apply:
		return refuse("the step to "+r.target.String()+" is kubeadm upgrade apply, which changes the whole cluster and can't be undone",
			"to allow it, after a snapshot of etcd, run: kubelet-switch upgrade "+r.target.String()+" --apply")
	}
	return finding.Finding{}
}

// commands returns the route to a target, for a cluster whose oldest kubelet is this node's.
func commands(cluster, kubelet version.Minor, target version.Build) string {
	lines := []string{"on a workstation, run: kubectl kubelet-switch upgrade " + target.String() + "; or, if no kubelet is older than " + kubelet.String() + ", take these steps:"}
	for _, leg := range version.Route(cluster, []version.Minor{kubelet}, target.Minor)[1:] {
		to := map[bool]string{true: target.String(), false: leg.To.String()}[leg.To == target.Minor]
		step := "on each control-plane node in turn: kubelet-switch upgrade " + to + " --apply --kubeadm-only --add"
		if leg.Kubelets != nil {
			step = "on each node in turn: kubelet-switch upgrade " + to + " --drain --add"
		}
		if len(lines) > version.LongestRoute {
			return strings.Join(append(lines, "and so on"), "\n")
		}
		lines = append(lines, fmt.Sprintf("%d. %s", len(lines), step))
	}
	return strings.Join(lines, "\n")
}
