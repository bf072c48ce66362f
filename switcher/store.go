package switcher

import (
	"context"
	"fmt"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/ops/fetch"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/sys/release"
)

// Stored is what Add or Remove did.
type Stored = fetch.Stored

func fetcherOf(e *engine.Engine, o Options) fetch.Fetcher {
	limit := engine.Rules(o).Timeout
	s := fetch.Fetcher{
		Engine: e, Client: fetch.Downloader{Patience: limit, Pause: time.Second, Progress: e.Progress},
		Mirror: o.Mirror, Trust: release.Kubernetes(), Unsigned: &fetch.Unsigned{}, Ask: binaries.Confined(limit).Within(e.Observer.Room),
	}
	s.Sums, _ = release.ParseSums(o.SHA256) // open has validated them
	if o.Root != "" {
		s.Ask = e.Observer.Version
	}
	return s
}

// downloading calls do with a fetcher, and returns the findings about the signatures of what that has downloaded.
func downloading(e *engine.Engine, o Options, do func(fetch.Fetcher) error) (found []Finding, err error) {
	s := fetcherOf(e, o)
	if o.MirrorCA != "" {
		authority := []byte(o.MirrorCA)
		if !strings.Contains(o.MirrorCA, "-----BEGIN") {
			authority, err = e.Observer.Roots.Read(o.MirrorCA)
		}
		if err == nil {
			s.Client.Transport, err = fetch.Trusting(authority)
		}
		if err != nil {
			return nil, fmt.Errorf("%sMIRROR_CA can't be used: %w", SettingsPrefix, err)
		}
	}
	err = do(s)
	return s.Unsigned.Findings(err)
}

// Add adds a kubelet to the store. source is a version, or the file or URL of a kubelet or a system extension.
func Add(ctx context.Context, o Options, source string) (Stored, error) {
	return supported(o, func(why []Finding) Stored { return Stored{Findings: why} }, func(e *engine.Engine) (done Stored, err error) {
		found, err := downloading(e, o, func(s fetch.Fetcher) (err error) {
			done, err = s.Add(ctx, source)
			return err
		})
		done.Findings = append(done.Findings, found...)
		return done, err
	})
}

// provide applies the options Add and SHA256. It runs in the caller's process, because a worker lacks its proxy variables.
func provide(ctx context.Context, e *engine.Engine, o Options, g plan.Goal) (found []Finding, err error) {
	if o.Add {
		found, err = downloading(e, o, func(s fetch.Fetcher) error { return s.Provide(ctx, g) })
	}
	if err != nil {
		return nil, err
	}
	return found, fetcherOf(e, o).CheckSum(ctx, g)
}

// Remove deletes a kubelet from the store. It refuses one that is running, is selected, or is the rollback target.
func Remove(ctx context.Context, o Options, version string) (Stored, error) {
	g := plan.Goal{Version: version}
	if named, err := g.Named(); err != nil || named.Minor.IsZero() {
		return Stored{}, usage("%q is not a version such as 1.34 or 1.34.3", version)
	}
	return supported(o, func(why []Finding) Stored { return Stored{Findings: why} }, func(e *engine.Engine) (Stored, error) { return fetcherOf(e, o).Remove(ctx, g.Text()) })
}

// SystemUpdate applies the update policy if apt, dnf or a system extension has changed the node's single kubelet. It
// doesn't wait for a switch, and returns a line for the package manager's output, which may be empty.
func SystemUpdate(ctx context.Context, s Settings) (string, error) {
	g, release := liveRunner(s.unattended(nil), s.OnUpdate)
	defer release()
	g.Connect()
	return g.SystemUpdate(ctx)
}
