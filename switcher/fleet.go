package switcher

import (
	"context"

	"kubelet-switch/switcher/fleet"
)

type (
	// FleetReport is the state of a cluster's nodes.
	FleetReport = fleet.Report
	// FleetNode is the report on one node.
	FleetNode = fleet.Node
	// FleetState says whether a node is ready for the target.
	FleetState = fleet.State
	// FleetOptions mean the same as kubectl's flags. The zero value reads all nodes of the current context.
	FleetOptions = fleet.Options
)

// FleetStates returns all states, in the order in which they are reported.
func FleetStates() []FleetState { return fleet.States() }

// Fleet is fleet.Read. That package has the other commands for a cluster, and builds for any operating system.
func Fleet(ctx context.Context, o FleetOptions, version string) (FleetReport, error) {
	return fleet.Read(ctx, o, version)
}
