package fetch

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/version"
)

// Remove deletes a kubelet from the store, unless it is running, is selected, or is the rollback target.
func (s Fetcher) Remove(ctx context.Context, asked string) (Stored, error) {
	unlock, err := s.Lock(ctx, engine.NewJob(engine.Options{}, plan.Goal{Version: asked}, "remove"), false)
	if err != nil {
		return Stored{}, err
	}
	defer unlock()
	st, err := s.Store.Load()
	if err != nil {
		return Stored{}, fmt.Errorf("the rollback target is not known: %w", err)
	}
	n, err := s.Observer.Node(st)
	if err != nil {
		return Stored{}, err
	}
	pin, why := named(n.Kubelets, asked)
	if pin != "" && plan.Needed(n, pin) != "" {
		why = finding.Rollback.Error(fmt.Sprintf("kubelet %s can't be removed: %s", version.Pinned(pin), plan.Needed(n, pin))).
			WithHint("it can be removed once it is neither selected nor the rollback target; see: kubelet-switch list")
	}
	if why.ID != "" {
		return Stored{Findings: []finding.Finding{why}, Minor: version.Pinned(pin).Minor, Version: pin}, nil
	}
	return stored(pin, true), s.Observer.Store().Remove(pin)
}

// named returns the one stored kubelet that a version means, or why there is none.
func named(all binaries.Kubelets, asked string) (pin string, why finding.Finding) {
	want, _ := version.Parse(asked)
	var fitting []string
	for _, k := range all.Of(binaries.FromStore) {
		if have, _ := version.Parse(k.Pin); have == want || !want.HasPatch && have.Minor == want.Minor {
			fitting = append(fitting, k.Pin)
		}
	}
	other, installed := all.Pick(asked)
	switch exact := version.Pinned(asked).Pin; {
	case slices.Contains(fitting, exact):
		return exact, why
	case len(fitting) == 1:
		return fitting[0], why
	case len(fitting) > 1:
		return "", finding.NotInstalled.Error(fmt.Sprintf("the store has several builds of %s: %s", asked, strings.Join(fitting, ", "))).WithHint("name one by its full version")
	case installed:
		return "", finding.NotInstalled.Error(fmt.Sprintf("kubelet %s is not in the store: %s is the distribution's", asked, other.Path)).WithHint("remove it with the tool that installed it")
	}
	return "", finding.NotInstalled.Error(fmt.Sprintf("kubelet %s is not in the store", asked)).WithHint("see the stored kubelets: kubelet-switch list")
}
