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
	"kubelet-switch/switcher/internal/record/state"
)

// ErrVeto means that the node must not reboot into a snapshot. It is returned only if the settings enable the veto.
var ErrVeto = errors.New("the new snapshot has no usable kubelet")

// lenient returns options that check only whether a kubelet can run. A check with no answer passes, and so does a kubelet
// that runs but harms a pod.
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

// reportVeto reports a veto on the running system, because transactional-update shows a veto only as "no change". If err
// is not a veto, it clears the previous one.
func (g Runner) reportVeto(ctx context.Context, err error) {
	veto, vetoed := errors.AsType[vetoError](err)
	if !vetoed {
		g.Reporter.LiftVeto(ctx)
		return
	}
	j := engine.NewJob(g.Options, plan.Goal{}, state.UpdateTrigger)
	g.Reporter.Veto(ctx, j.ID, veto.Error(), veto.describe(finding.Finding.Public))
	// If another process holds the lock, it sends the Event when it finishes.
	if unlock, err := g.Lock(ctx, j, false); err == nil {
		defer unlock()
		g.CleanUp(ctx, g.Store.Peek())
	}
}
