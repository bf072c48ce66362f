package upgrade

import (
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/ops/fetch"
	"kubelet-switch/switcher/internal/ops/upgrade/controlplane"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/release"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/version"
)

// Provide downloads what the node lacks, unless the upgrade is refused anyway. The kubelet and kubeadm go into the store. What
// only the checks need is noted in the job, and is there until discard is called.
func Provide(ctx context.Context, f fetch.Fetcher, j *engine.Job) (discard func(), err error) {
	var downloads []*binaries.Incoming
	discard = func() {
		for _, in := range downloads {
			in.Discard()
		}
	}
	u, err := provideKubeadm(ctx, f, j)
	if u == nil || !u.route.controlPlane {
		return discard, err
	}
	j.Programs = map[string]string{}
	download := func(name string, of version.Build) error {
		in, err := f.Program(ctx, of.Pin, name)
		if err == nil {
			downloads, j.Programs[name] = append(downloads, in), in.Path()
		}
		return err
	}
	for _, name := range staticpod.Components {
		if err == nil && controlplane.Installed(ctx, f.Observer, name, u.plane.Target) == "" {
			err = download(name, u.plane.Target)
		}
	}
	if err != nil {
		j.NoPrograms = "they could not be downloaded: " + err.Error()
	} else if running := controlplane.Running(f.Observer.Roots); !running.IsZero() && running.Minor != u.route.target.Minor && kubeadm.Pick(u.plane.Kubeadms, running).Path == "" {
		f.Sums = maps.Clone(f.Sums)
		delete(f.Sums, "kubeadm") // that is the new one's
		err = download("kubeadm", running)
	}
	// The checks do without a file that the mirror lacks. A file that was altered is another matter.
	if errors.Is(err, fetch.ErrChecksum) || errors.Is(err, fetch.ErrVersion) || errors.As(err, &fetch.Refusal{}) {
		return discard, err
	}
	return discard, ctx.Err()
}

// provideKubeadm returns the upgrade, if it has kubeadm's step before it.
func provideKubeadm(ctx context.Context, f fetch.Fetcher, j *engine.Job) (*upgrade, error) {
	u, err := begin(ctx, f.Engine, *j, f.Store.Peek())
	if err != nil || u.stopped() {
		return nil, err
	}
	// The mirror's newest patch release may be newer than the control plane, and would then ask for an apply.
	if u.route.kubelet.Pin == "" && u.route.kubelet.Minor == u.route.cluster.Minor {
		u.job.Goal.Version = u.route.cluster.String()
	}
	if err := f.Provide(ctx, u.job.Goal); err != nil {
		return nil, err
	}
	j.Options.Via = nil
	for _, b := range u.route.via {
		if b.Pin == "" {
			if b, err = f.Newest(ctx, b.Minor); err != nil {
				return nil, err
			}
		}
		j.Options.Via = append(j.Options.Via, b.Pin)
	}
	if u, err = begin(ctx, f.Engine, *j, f.Store.Peek()); err != nil || u.stopped() || u.step.State == state.StepDoneBefore {
		return nil, err
	}
	u.findKubeadm(ctx)
	if k := u.plane.Kubeadm; k.Path == "" || u.route.apply && !k.Covers(u.route.target) {
		if err := f.AddKubeadm(ctx, u.route.target.Pin); err != nil {
			return nil, err
		}
	}
	return u, nil
}

// downloads returns the files on a mirror that the way to the target needs, and that the node lacks.
func (u *upgrade) downloads(ctx context.Context) (files []string) {
	r := u.route
	need := func(of version.Build, programs ...string) {
		if of.Pin == "" && of.Minor == r.cluster.Minor {
			of = r.cluster
		}
		files = append(files, release.Files(of.String(), runtime.GOARCH, programs...)...)
	}
	if r.kubelet.Minor.Before(r.cluster.Minor) || version.TooFar(r.cluster.Minor, r.kubelet.Minor) {
		return nil
	}
	if _, installed := u.node.Kubelets.Pick(r.kubelet.String()); !installed {
		need(r.kubelet, "kubelet")
	}
	if u.step != nil && u.step.State == state.StepDoneBefore {
		return files
	}
	if u.plane.Kubeadms == nil {
		u.findKubeadm(ctx)
	}
	steps := []version.Build{r.kubelet}
	for m := r.cluster.Minor.Next(); r.controlPlane && m.Before(r.kubelet.Minor); m = m.Next() {
		steps = append(steps, version.Build{Minor: m})
	}
	for _, to := range steps {
		if k := kubeadm.Pick(u.plane.Kubeadms, to); k.Path == "" || r.controlPlane && !k.Covers(to) {
			need(to, "kubeadm")
		}
		for _, name := range staticpod.Components {
			if r.controlPlane && u.job.Programs[name] == "" && controlplane.Installed(ctx, u.Observer, name, to) == "" {
				need(to, name)
			}
		}
	}
	if running := controlplane.Running(u.Observer.Roots); !running.IsZero() && running.Minor != r.kubelet.Minor && kubeadm.Pick(u.plane.Kubeadms, running).Path == "" {
		need(running, "kubeadm")
	}
	slices.Sort(files)
	return slices.Compact(files)
}
