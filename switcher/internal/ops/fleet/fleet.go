// Package fleet reports which nodes of a cluster are ready for a kubelet version, and why the others are not, from the
// verdicts that they published on their Nodes. It defines that annotation, only reads the cluster, and trusts no
// annotation that doesn't parse.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/version"
)

// Cluster is the API server that a report is read from.
type Cluster interface {
	Server(context.Context) (version.Server, error)
	Nodes(ctx context.Context, selector string, each func(apiserver.ListedNode)) error
}

// Report is the state of a cluster.
type Report struct {
	Target     string           `json:"target"`
	APIServers []version.Server `json:"apiServers"`
	// OK means that there are nodes, and that each is ready for the target or already runs it.
	OK     bool          `json:"ok"`
	Counts map[State]int `json:"counts"`
	// Causes say why nodes are not ready, the commonest first. A node may have several.
	Causes []Cause `json:"causes"`
	// Warnings are those of the nodes that a survey has checked. They stop nothing.
	Warnings []Cause           `json:"warnings,omitempty"`
	Nodes    []Node            `json:"nodes"`
	Findings []finding.Finding `json:"findings"`
}

// Cause is one reason, and the nodes that have it.
type Cause struct {
	State State `json:"state"`
	// ID is the finding's id, if the state is not-ready.
	ID      finding.ID `json:"id,omitempty"`
	Message string     `json:"message"`
	Nodes   []string   `json:"nodes"`
}

// Survey is what a survey knows besides the verdicts, by node.
type Survey struct {
	// Unchecked says why a node has no new verdict.
	Unchecked map[string]string
	// Errors are causes that only the cluster knows.
	Errors map[string][]Finding
	// Promote makes a node's own warning of a disruption budget an error.
	Promote bool
}

// ErrNoTarget means that no target was given, and none can be determined.
var ErrNoTarget = errors.New("name the kubelet that the nodes are to be ready for, as in: kubelet-switch fleet 1.34")

// Read reports on the nodes that a label selector matches. The default target is the version that most nodes were checked
// for and don't run yet, or else the API server's minor. servers, if set, are used instead of querying the API server for
// its version. survey is nil unless one has just run.
func Read(ctx context.Context, c Cluster, selector, target string, servers []version.Server, survey *Survey) (Report, error) {
	r := Report{Target: target, APIServers: append([]version.Server{}, servers...), Counts: map[State]int{}, Nodes: []Node{}, Findings: []finding.Finding{}}
	if err := c.Nodes(ctx, selector, func(n apiserver.ListedNode) { r.Nodes = append(r.Nodes, nodeOf(n, cmp.Or(survey, &Survey{}))) }); err != nil {
		return Report{}, err
	}
	slices.SortFunc(r.Nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	if servers == nil {
		if server, err := c.Server(ctx); err == nil {
			r.APIServers = append(r.APIServers, server)
		} else {
			r.Findings = append(r.Findings, finding.APIUnreachable.Warning("the skew is not known: "+err.Error()).WithHint("give the version: --api-version 1.X"))
		}
	}
	r.Target = cmp.Or(target, r.likelyTarget().String())
	want, err := version.Parse(r.Target)
	if err != nil {
		return Report{}, ErrNoTarget
	}
	r.judge(want)
	if survey == nil {
		r.Warnings = nil
	}
	return r, nil
}

func (r Report) likelyTarget() version.Minor {
	votes := map[version.Minor]int{}
	for _, n := range r.Nodes {
		if n.Verdict == nil {
			continue
		}
		if checked, _ := version.Parse(n.Verdict.Target); !Satisfies(n.Kubelet, version.Version{Minor: checked.Minor}) {
			votes[checked.Minor]++
		}
	}
	if len(votes) > 0 {
		return slices.MaxFunc(slices.Collect(maps.Keys(votes)), func(a, b version.Minor) int { return cmp.Or(votes[a]-votes[b], a.Compare(b)) })
	}
	if len(r.APIServers) == 0 {
		return version.Minor{}
	}
	oldest, _ := version.Span(r.APIServers)
	return oldest.Minor
}

func (r *Report) judge(want version.Version) {
	causes, warnings := groups{}, groups{}
	for _, s := range States {
		r.Counts[s] = 0
	}
	for i := range r.Nodes {
		n := &r.Nodes[i]
		n.judgeSkew(r.APIServers)
		found := n.judge(want, r.Target)
		causes.add(n, found)
		if n.State == Ready {
			warnings.add(n, n.Verdict.Findings)
		}
		r.Counts[n.State]++
	}
	r.Causes, r.Warnings = causes.sorted(), warnings.sorted()
	r.OK = len(r.Nodes) > 0 && r.Counts[Ready]+r.Counts[There] == len(r.Nodes)
}

type reason struct {
	state   State
	id      finding.ID
	message string
}

// groups has the nodes that share each reason.
type groups map[reason][]string

func (g groups) add(n *Node, found []Finding) {
	for _, why := range found {
		k := reason{n.State, why.ID, why.Message}
		if !slices.Contains(g[k][max(0, len(g[k])-1):], n.Name) {
			g[k] = append(g[k], n.Name)
		}
	}
}

func (g groups) sorted() []Cause {
	causes := []Cause{}
	for k, nodes := range g {
		causes = append(causes, Cause{k.state, k.id, k.message, nodes})
	}
	slices.SortFunc(causes, func(a, b Cause) int {
		return cmp.Or(slices.Index(States, a.State)-slices.Index(States, b.State), len(b.Nodes)-len(a.Nodes), cmp.Compare(a.Message, b.Message), cmp.Compare(a.ID, b.ID))
	})
	return causes
}
