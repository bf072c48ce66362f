package switcher

import (
	"context"
	"os"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/ops/fetch"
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
	if o.Via != nil && !o.KubeadmOnly {
		return Result{}, usage("--via goes with --kubeadm-only or --dry-run")
	}
	return upgrading(o, version, refusedResult, func(e *engine.Engine, j engine.Job) (Result, error) {
		if result, found, err := e.Attach(ctx, j); found || err != nil {
			return result, err
		}
		discard, err := provideUpgrade(ctx, e, &j)
		defer discard()
		if err != nil {
			return Result{}, err
		}
		return e.Delegate(ctx, j)
	})
}

// CheckUpgrade runs the checks of Upgrade, and returns its plan. With Options.APIVersions, it checks the node as if the control
// plane had moved to those versions already.
func CheckUpgrade(ctx context.Context, o Options, version string) (Verdict, error) {
	return upgrading(o, version, refusedVerdict, func(e *engine.Engine, j engine.Job) (Verdict, error) {
		j.DryRun = true
		discard, err := provideUpgrade(ctx, e, &j)
		defer discard()
		if err != nil {
			return Verdict{}, err
		}
		n, p, err := upgrade.Check(ctx, e, j)
		if err != nil || !o.Publish {
			return p.Verdict, err
		}
		return publish(ctx, e, n, j.Goal, p)
	})
}

func upgrading[T any](o Options, version string, refusal func([]Finding) T, do func(*engine.Engine, engine.Job) (T, error)) (none T, err error) {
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
		return do(e, j)
	})
}

// provideUpgrade applies the options Add and SHA256. What only the checks need is there until discard is called.
func provideUpgrade(ctx context.Context, e *engine.Engine, j *engine.Job) (discard func(), err error) {
	discard = func() {}
	if j.Options.Add {
		j.Findings, err = downloading(e, j.Options, func(s fetch.Fetcher) (err error) {
			discard, err = upgrade.Provide(ctx, s, j)
			return err
		})
	}
	if err == nil {
		err = fetcherOf(e, j.Options).CheckSum(ctx, j.Goal)
	}
	return discard, err
}
