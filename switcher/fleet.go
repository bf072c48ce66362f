package switcher

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/phases"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/secret"
)

type (
	// FleetReport is the state of a cluster's nodes.
	FleetReport = fleet.Report
	// FleetNode is the report on one node.
	FleetNode = fleet.Node
	// FleetState says whether a node is ready for the target.
	FleetState = fleet.State
)

// FleetStates returns all states, in the order in which they are reported.
func FleetStates() []FleetState { return append([]FleetState{}, fleet.States...) }

// FleetOptions mean the same as kubectl's flags. The zero value reads all nodes of the current context.
type FleetOptions struct {
	Kubeconfig, Context, Selector string
	// APIVersions are used as the API servers' versions. The servers are then not queried for them.
	APIVersions []string
	// Timeout bounds each request. Zero means two minutes.
	Timeout time.Duration
}

// Fleet reports which nodes are ready for a version, from their published verdicts. It only needs permission to list
// Nodes. The default version is the one that most nodes were checked for, or else the API server's minor.
func Fleet(ctx context.Context, o FleetOptions, version string) (FleetReport, error) {
	servers, err := validate(Options{APIVersions: o.APIVersions})
	if err != nil {
		return FleetReport{}, err
	}
	if named, err := (plan.Goal{Version: version}).Named(); err != nil || version != "" && named.Minor.IsZero() {
		return FleetReport{}, usage("%q is not a version such as 1.34 or 1.34.3", version)
	}
	cluster, err := apiserver.Connect(o.Kubeconfig, o.Context, cmp.Or(o.Timeout, phases.DefaultTimeout))
	if err != nil {
		return FleetReport{}, err
	}
	r, err := fleet.Read(ctx, cluster, o.Selector, strings.TrimPrefix(strings.TrimPrefix(version, "kubelet"), "v"), servers)
	if errors.Is(err, fleet.ErrNoTarget) {
		return r, usage("%v", err)
	}
	r.Findings = finding.Hide(r.Findings, secret.Hide)
	return r, err
}
