package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/plan"
)

// ErrVeto means that nobody should reboot into a snapshot. It comes only if the settings ask for it.
var ErrVeto = errors.New("the new snapshot has no usable kubelet")

// lenient are the options that ask only whether a kubelet can run. What can't be judged counts as passing, and
// so does a kubelet that runs but harms a pod.
func (g Runner) lenient() engine.Options {
	o := g.Options
	o.Ignore = append([]string{string(finding.APIUnreachable), string(finding.Rehearsal)}, harmToPods...)
	return o
}

// veto fails a snapshot in which no kubelet passes.
func (g Runner) veto(ctx context.Context, d policy.Disk) error {
	if _, err := g.look(); err != nil {
		return err
	}
	var v vetoError
	for _, k := range slices.Backward(d.Minors()) {
		why, err := g.refusal(ctx, k, g.lenient())
		if err != nil || why.ID == "" {
			return err
		}
		v = append(v, why)
	}
	return v
}

// vetoError is ErrVeto, with the first error of each kubelet.
type vetoError []finding.Finding

func (v vetoError) Error() string { return v.describe(finding.Finding.Summary) }

func (vetoError) Unwrap() error { return ErrVeto }

func (v vetoError) describe(word func(finding.Finding) string) string {
	var reasons []string
	for _, f := range v {
		reasons = append(reasons, word(f))
	}
	return fmt.Sprintf("%v: %s", ErrVeto, cmp.Or(strings.Join(reasons, "; "), "none is installed"))
}

// reportVeto has the running system speak of a veto, since transactional-update takes one for "no change".
// With none it takes the last one back.
func (g Runner) reportVeto(ctx context.Context, err error) {
	veto, vetoed := errors.AsType[vetoError](err)
	if !vetoed {
		g.Reporter.LiftVeto(ctx)
		return
	}
	j := engine.NewJob(g.Options, plan.Goal{}, "update")
	g.Reporter.Veto(ctx, j.ID, veto.Error(), veto.describe(finding.Finding.Public))
	// Whoever else holds the lock sends the Event as they end.
	if unlock, err := g.Lock(ctx, j, false); err == nil {
		defer unlock()
		g.CleanUp(ctx, g.Store.Peek())
	}
}
