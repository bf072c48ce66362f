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
	// FleetNode is one of them.
	FleetNode = fleet.Node
	// FleetState is how it stands to the target.
	FleetState = fleet.State
)

// FleetStates returns them all, in the order in which they are told.
func FleetStates() []FleetState { return append([]FleetState{}, fleet.States...) }

// FleetOptions are as kubectl's. The zero value reads all nodes of the current context.
type FleetOptions struct {
	Kubeconfig, Context, Selector string
	// APIVersions stand for the API servers, which are then not asked for their version.
	APIVersions []string
	// Timeout bounds each request. Zero means two minutes.
	Timeout time.Duration
}

// Fleet says which nodes are ready for a version, by what they have published. It needs only to list Nodes.
// With no version it takes the one that most were checked for, else the API server's minor.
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
