package switcher

import (
	"context"
	"os"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/ops/upgrade"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
)

type (
	// KubeadmStep describes kubeadm's step of an upgrade.
	KubeadmStep = state.KubeadmStep
	// KubeadmChange is a change of a static pod or an add-on that this step makes.
	KubeadmChange = state.ObjectChange
	// KubeadmSetting is a setting of the kubelet that this step changes.
	KubeadmSetting = state.Setting
)

// Upgraded is the outcome of an upgrade that stops after kubeadm's step.
const Upgraded = state.Upgraded

// The states of kubeadm's step.
const (
	StepPlanned    = state.StepPlanned
	StepDone       = state.StepDone
	StepDoneBefore = state.StepDoneBefore
	StepFailed     = state.StepFailed
)

// Upgrade makes a node's whole kubeadm upgrade: the checks, kubeadm's step, and the switch. It goes on if this process dies.
// After a power cut, the same call does what is left.
func Upgrade(ctx context.Context, o Options, version string) (Result, error) {
	return upgrading(ctx, o, version, refusedResult, (*engine.Engine).Delegate)
}

// CheckUpgrade runs the checks of Upgrade, and returns its plan.
func CheckUpgrade(ctx context.Context, o Options, version string) (Verdict, error) {
	return upgrading(ctx, o, version, refusedVerdict, func(e *engine.Engine, ctx context.Context, j engine.Job) (Verdict, error) {
		return upgrade.Check(ctx, e, j)
	})
}

func upgrading[T any](ctx context.Context, o Options, version string, refusal func([]Finding) T, do func(*engine.Engine, context.Context, engine.Job) (T, error)) (none T, err error) {
	j := engine.NewJob(o, plan.Goal{Version: version}, state.UpgradeTrigger)
	if _, err := j.Goal.Named(); err != nil || version == "" {
		return none, usage("%q is not a version such as 1.34, 1.34.3 or latest", version)
	}
	return supported(o, refusal, func(e *engine.Engine) (T, error) {
		switch {
		case !isLive(o) || o.NoRestart:
			return none, usage("upgrade runs kubeadm and restarts the kubelet, so it works only on the running system, and not with --no-restart")
		case os.Geteuid() != 0:
			return none, &Error{ID: "permission", Message: "kubeadm needs root, even for its dry run"}
		case e.Systemd.Present() != nil:
			return none, e.Systemd.Present()
		}
		fetcher := fetcherOf(e, o)
		if o.Add {
			discard, err := upgrade.Provide(ctx, fetcher, &j)
			defer discard()
			if err != nil {
				return none, err
			}
		}
		if err := fetcher.CheckSum(ctx, j.Goal); err != nil {
			return none, err
		}
		return do(e, ctx, j)
	})
}
