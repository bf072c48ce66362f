package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/version"
)

const (
	defaultDrainTimeout = 10 * time.Minute
	canarySoak          = 2 * time.Minute
)

// Options say what to roll out.
type Options struct {
	// Version is a minor or a full version.
	Version, Image, Mirror, Selector string
	// Namespace is where the Jobs run. ImagePullSecret is the name of a Secret in it.
	Namespace, ImagePullSecret string
	// Concurrency is how many workers are upgraded at once, after the canary.
	Concurrency int
	// KubeletOnly leaves out kubeadm, for a control plane that is managed by other means.
	KubeletOnly bool
	// These are passed to the command on each node. A DrainTimeout of zero means ten minutes.
	Fix, KeepSettings, NoDrain bool
	KubeadmConfig, SHA256      string
	Ignore                     []string
	Soak, DrainTimeout         time.Duration
	// Until, if set, is the time after which no node starts.
	Until time.Time
	// Notice, if set, gets what the operator should read at once.
	Notice func(sentence string) `json:"-"`
}

// kind is what a step does. It ends the step's name.
type kind string

const (
	surveyStep       kind = "survey"
	applyStep        kind = "apply"
	kubeadmStep      kind = "kubeadm"
	controlPlaneStep kind = "control-plane"
	canaryStep       kind = "canary"
	workersStep      kind = "workers"
)

func (k kind) movesKubelets() bool {
	return k == controlPlaneStep || k == canaryStep || k == workersStep
}

// Step is one part of an upgrade. The steps run one after the other.
type Step struct {
	Name    string `json:"name"`
	Purpose string `json:"purpose"`
	// Nodes counts the nodes of the step, and Done those that have completed it.
	Nodes     int      `json:"nodes"`
	Done      int      `json:"done"`
	NodeNames []string `json:"nodeNames"`
	// Irreversible is true for kubeadm's steps on the control plane, and Drains for those that drain each of their nodes.
	Irreversible bool `json:"irreversible"`
	Drains       bool `json:"drains"`
	// CheckedLater means that no survey can run all of its checks at the start. They run just before the step.
	CheckedLater bool `json:"checkedLater"`

	kind kind
	to   version.Minor
}

// move is a node's part in a step. The two steps of kubeadm for one version count as one, as do those of the kubelets.
type move struct {
	node    string
	to      version.Minor
	kubelet bool
}

func (s Step) move(n node) move { return move{n.name, s.to, s.kind.movesKubelets()} }

// route decides from the cluster's state which nodes each step has left, and what they run. It does no I/O.
type route struct {
	Options
	target version.Version
	// releases has the patch release for each minor version, once it is known.
	releases map[version.Minor]string
	// done are the moves that this run has seen end well. The cluster shows them a moment later.
	done map[move]bool
}

func newRoute(o Options) route {
	r := route{Options: o, releases: map[version.Minor]string{}, done: map[move]bool{}}
	r.target, _ = version.Parse(o.Version) // the caller has validated it
	r.resolve(o.Version)
	return r
}

// resolve keeps the first patch release that it gets of each minor version.
func (r route) resolve(release string) {
	if b := version.Pinned(release); !b.IsZero() && r.releases[b.Minor] == "" {
		r.releases[b.Minor] = b.String()
	}
}

func (r route) release(m version.Minor) string { return cmp.Or(r.releases[m], m.String()) }

// resolveFrom takes the patch release that the cluster has begun with, so that a second run keeps it.
func (r route) resolveFrom(s state) {
	if !r.KubeletOnly {
		r.resolve(s.newestServer().Pin)
	} else if arrived := s.where(func(n node) bool { return n.selected && n.switched == r.target.Minor.String() && r.hasArrived(n) }); arrived != nil {
		r.resolve(slices.MaxFunc(arrived, func(a, b node) int { return version.Compare(a.kubelet, b.kubelet) }).kubelet)
	}
}

func (r route) hasArrived(n node) bool { return fleet.Satisfies(n.kubelet, r.target) }

// needsKubeadm reports whether the control plane on a node has yet to reach a version.
func (r route) needsKubeadm(s state, n node, to version.Minor) bool {
	has := s.controlPlaneOf(n)
	lacksPatch := to == r.target.Minor && older(has, version.Pinned(r.release(to))) < 0
	return s.isControlPlane(n) && !r.done[move{n.name, to, false}] && (has.Minor.Before(to) || lacksPatch || minorOf(n.unfinished) == to && has.Minor == to)
}

// needsKubelet reports whether a node's kubelet moves while the control plane is at a version.
func (r route) needsKubelet(n node, to version.Minor) bool {
	if to == r.target.Minor {
		return !r.done[move{n.name, to, true}] && !r.hasArrived(n)
	}
	return !r.done[move{n.name, to, true}] && version.Lags(minorOf(n.kubelet), to.Next())
}

// hasCanary reports whether a worker that was switched to a version is still there.
func (r route) hasCanary(s state, to version.Minor) bool {
	return slices.ContainsFunc(s.nodes, func(n node) bool {
		earlier := n.switched == to.String() && minorOf(n.kubelet) == to && !r.needsKubelet(n, to)
		return n.selected && (earlier || r.done[move{n.name, to, true}]) && !s.isControlPlane(n)
	})
}

// pending returns the nodes that a step has left, in their order.
func (r route) pending(s state, step Step) []node {
	left := s.where(func(n node) bool {
		if step.kind.movesKubelets() {
			return n.selected && r.needsKubelet(n, step.to) && s.isControlPlane(n) == (step.kind == controlPlaneStep)
		}
		return n.selected && r.needsKubeadm(s, n, step.to)
	})
	switch {
	case left == nil:
	case step.kind == applyStep && slices.ContainsFunc(s.nodes, func(n node) bool { return s.isControlPlane(n) && !r.needsKubeadm(s, n, step.to) }):
		return nil
	case step.kind == applyStep: // an earlier attempt goes on where it began
		return left[max(0, slices.IndexFunc(left, func(n node) bool { return n.unfinished != "" })):][:1]
	case step.kind == canaryStep && r.hasCanary(s, step.to):
		return nil
	case step.kind == canaryStep:
		return left[:1]
	}
	return left
}

// steps returns the whole route, with the steps that have no node now.
func (r route) steps(s state) (steps []Step) {
	legs := []version.Leg{{To: r.target.Minor, Kubelets: []version.Minor{}}}
	if !r.KubeletOnly {
		var kubelets []version.Minor
		for _, n := range s.where(func(n node) bool { return n.selected }) {
			kubelets = append(kubelets, minorOf(n.kubelet))
		}
		legs = version.Route(s.newestServer().Minor, kubelets, r.target.Minor)
	}
	// The copies show the cluster as each step leaves it.
	r.done, s.nodes = maps.Clone(r.done), slices.Clone(s.nodes)
	next := s.newestServer().Minor.Next()
	for _, leg := range legs {
		kinds := []kind{controlPlaneStep, canaryStep, workersStep}
		if leg.Kubelets == nil {
			kinds = []kind{applyStep, kubeadmStep}
		}
		for _, k := range kinds {
			step := Step{kind: k, to: leg.To, Irreversible: !k.movesKubelets(), Drains: k.movesKubelets() && !r.NoDrain}
			step.CheckedLater = !r.KubeletOnly && (next.Before(leg.To) || k.movesKubelets() && leg.To != r.target.Minor)
			nodes := r.pending(s, step)
			for _, n := range nodes {
				r.done[step.move(n)] = true
			}
			for i, n := range s.nodes {
				if r.done[move{n.name, leg.To, true}] {
					s.nodes[i].kubelet = r.release(leg.To)
				}
			}
			step.Name, step.Purpose, step.NodeNames, step.Nodes = r.name(step), r.purpose(step, nodes), names(nodes), len(nodes)
			steps = append(steps, step)
		}
	}
	return steps
}

// name has the version, so that the Plans of one rollout never count for another.
func (r route) name(s Step) string {
	to := map[bool]string{true: r.Version, false: s.to.String()}[s.to == r.target.Minor]
	return "kubelet-switch-" + strings.ToLower(strings.ReplaceAll(to, "+", "-")) + "-" + string(s.kind)
}

func (r route) purpose(s Step, nodes []node) string {
	to, first, verb := r.release(s.to), strings.Join(names(nodes[:min(1, len(nodes))]), ""), "drain and upgrade"
	if r.NoDrain {
		verb = "upgrade"
	}
	return map[kind]string{
		applyStep:        "run kubeadm upgrade apply on " + first + " for " + to + ", which can't be undone",
		kubeadmStep:      "run kubeadm upgrade node on the other control-plane nodes for " + to + ", which can't be undone",
		controlPlaneStep: verb + " the control-plane nodes to " + to + ", one at a time",
		canaryStep:       verb + " the worker " + first + " to " + to + ", as a canary",
		workersStep:      fmt.Sprintf("%s the other workers to %s, %d at a time", verb, to, r.Concurrency),
	}[s.kind]
}

// flags returns those that are given, from pairs of a name and a value.
func flags(pairs ...string) (args []string) {
	for pair := range slices.Chunk(pairs, 2) {
		switch pair[1] {
		case "", "false", "0s":
		case "true":
			args = append(args, "--"+pair[0])
		default:
			args = append(args, "--"+pair[0]+"="+strings.ReplaceAll(pair[1], "$", "$$")) // the kubelet expands $(NAME)
		}
	}
	return args
}

// command returns the arguments that every command on a node has. verb is for a rollout without kubeadm.
func (r route) command(verb string, to version.Minor, more ...string) []string {
	more = append(more, "mirror", r.Mirror, "sha256", r.SHA256, "fix", fmt.Sprint(r.Fix), "ignore", strings.Join(r.Ignore, ","))
	if !r.KubeletOnly {
		verb, more = "upgrade", append(more, "keep-settings", fmt.Sprint(r.KeepSettings), "kubeadm-config", r.KubeadmConfig)
	}
	return append([]string{verb, r.release(to), "--unattended", "--add"}, flags(more...)...)
}

// args returns what a node runs in a step. kubelet-switch drains the node itself, so one that is refused keeps its pods.
func (r route) args(s Step) []string {
	// Any control-plane node may finish an apply that has failed halfway, but only if it can't choose another patch release.
	apply := fmt.Sprint(s.kind == applyStep || !r.KubeletOnly && r.releases[s.to] != "" && (s.kind == kubeadmStep || s.kind == controlPlaneStep))
	if !s.kind.movesKubelets() {
		return r.command("", r.target.Minor, "kubeadm-only", "true", "apply", apply, "via", map[bool]string{false: r.release(s.to)}[s.to == r.target.Minor])
	}
	soak, limit := r.Soak, cmp.Or(r.DrainTimeout, defaultDrainTimeout)
	if s.kind == canaryStep {
		soak = max(soak, canarySoak)
	}
	if r.NoDrain {
		limit = 0
	}
	return r.command("use", s.to, "drain", fmt.Sprint(!r.NoDrain), "no-drain", fmt.Sprint(r.NoDrain), "drain-timeout", limit.String(), "soak", soak.String(), "apply", apply)
}

// surveyArgs returns what a node runs in a survey. via are the versions that the control plane has yet to take before the target.
func (r route) surveyArgs(via []version.Minor, apply bool) []string {
	var releases []string
	for _, m := range via {
		releases = append(releases, r.release(m))
	}
	return r.command("check", r.target.Minor, "dry-run", fmt.Sprint(!r.KubeletOnly), "drain", fmt.Sprint(!r.NoDrain), "no-drain", fmt.Sprint(r.NoDrain),
		"install", "true", "publish", "true", "exit-zero", "true", "api-version", r.release(r.target.Minor), "via", strings.Join(releases, ","), "apply", fmt.Sprint(apply))
}

// surveyOf returns what one node runs in a survey. The node that makes the next apply checks that.
func (r route) surveyOf(s state, steps []Step, n node) []string {
	var via []version.Minor
	var next *Step
	for _, step := range steps {
		if step.Irreversible && next == nil && r.pending(s, step) != nil {
			next = &step
		}
		if step.kind == applyStep && step.to != r.target.Minor && (s.newestServer().Minor.Before(step.to) || r.needsKubeadm(s, n, step.to)) {
			via = append(via, step.to)
		}
	}
	return r.surveyArgs(via, next != nil && next.kind == applyStep && r.pending(s, *next)[0] == n)
}

// obstacles returns why the route can't be taken. proxies are the versions of kube-proxy.
func (r route) obstacles(s state, proxies []version.Minor) (all []Failure) {
	to, server := r.target.Minor, s.newestServer()
	refuse := func(node, cause string) { all = append(all, Failure{node, exitRefused, cause}) }
	switch {
	case version.TooFar(server.Minor, to):
		refuse("", fmt.Sprintf("the control plane is at %s, and a route has at most %d minor versions", server, version.LongestRoute))
		return all
	case !r.KubeletOnly && to.Before(server.Minor):
		refuse("", fmt.Sprintf("the control plane is at %s, and kubeadm can't take it back; to switch only the kubelets, add --kubelet-only", server))
	case server.Minor.Before(to) && (r.KubeletOnly || !slices.ContainsFunc(s.nodes, s.isControlPlane)):
		refuse("", fmt.Sprintf("the control plane is at %s, and no kubelet may be newer; upgrade it first", server))
	}
	if r.KubeletOnly {
		return all
	}
	for _, n := range s.nodes {
		switch {
		case minorOf(n.kubelet).IsZero() && n.selected:
			refuse(n.name, "its Node shows no kubelet version")
		case n.selected || minorOf(n.kubelet).IsZero():
		case r.needsKubeadm(s, n, to):
			refuse(n.name, "it is left out, but no kubelet can move until its control plane has")
		case server.Minor.Before(to) && version.Lags(minorOf(n.kubelet), to) && !r.ignores(finding.Skew):
			refuse(n.name, fmt.Sprintf("it is left out, and its kubelet %s would be too old for %s; upgrade it first, or add --ignore skew", n.kubelet, to))
		}
	}
	// kubeadm upgrades kube-proxy with the control plane. One that is behind is not kubeadm's, and stays where it is.
	isMoving := slices.ContainsFunc(s.nodes, func(n node) bool { return r.needsKubeadm(s, n, server.Minor) })
	if len(proxies) > 0 && slices.MaxFunc(proxies, version.Minor.Compare).Before(server.Minor) && !isMoving && server.Minor.Before(to) {
		all = append(all, r.laggingProxy(proxies, to)...)
	}
	return all
}

func (r route) ignores(id finding.ID) bool { return slices.Contains(r.Ignore, string(id)) }

func (r route) laggingProxy(proxies []version.Minor, server version.Minor) []Failure {
	i := slices.IndexFunc(proxies, func(m version.Minor) bool { return version.Lags(m, server) })
	if i < 0 || r.ignores(finding.Skew) {
		return nil
	}
	return []Failure{{"", exitRefused, fmt.Sprintf("kube-proxy %s would be too old for %s; upgrade it first, or add --ignore skew", proxies[i], server)}}
}
