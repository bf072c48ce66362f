package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/version"
)

// standIn is a process that lives for a while.
type standIn struct {
	start time.Time
	life  time.Duration
}

func (p standIn) Age() time.Duration                      { return time.Since(p.start) }
func (p standIn) Alive() bool                             { return p.Age() < p.life }
func (p standIn) follow(service.Process) service.Followed { return p }

func running(minor int, replaced bool) service.Status {
	return service.Status{State: service.Running, Invocation: "new", Process: service.Process{PID: 1, Minor: version.V1(minor), Replaced: replaced}}
}

// node returns probes for a unit that goes through the statuses, and stays in the last.
func node(statuses ...service.Status) Probes {
	nothing := func(context.Context) host.Missing { return host.Missing{} }
	return Probes{Healthz: host.Healthz, Missing: nothing, ManifestRemoved: func(string) bool { return false }, WhyDown: func(string, string) string { return "" }, Version: "v1.34.3", Progress: func(string) {}, Status: func() (service.Status, error) {
		status := statuses[0]
		statuses = statuses[min(1, len(statuses)-1):]
		return status, nil
	}}
}

func startAndVerify(ctx context.Context, probes Probes, want Want, follow func(service.Process) service.Followed) error {
	probes.Follow = follow
	_, err := Kubelet(ctx, probes, want)
	return err
}

func expect(t *testing.T, err error, reason string) {
	t.Helper()
	failure, ok := errors.AsType[*Failure](err)
	if (err == nil) != (reason == "") || err != nil && (!ok || !strings.Contains(failure.Reason, reason) || failure.TimedOut != strings.HasPrefix(reason, "waiting")) {
		t.Errorf("got %#v, want %q", err, reason)
	}
}

// This test and the next two use simulated time.
func TestProcess(t *testing.T) {
	starting := service.Status{State: service.Running, Starting: true}
	for name, c := range map[string]struct {
		node   Probes
		life   time.Duration
		reason string
	}{
		"well":               {node: node(starting, running(34, false))},
		"never starts":       {node: node(starting), reason: "waiting for its process"},
		"the old invocation": {node: node(service.Status{State: service.Running, Invocation: "old", Process: running(34, false).Process}), reason: "not started"},
		"an unmet condition": {node: node(service.Status{State: service.Stopped}), reason: "not started"},
		"dies on start":      {node: node(starting, service.Status{State: service.Failing, Exit: "exit status 1"}), reason: "exited at startup (exit status 1)"},
		"another minor":      {node: node(running(33, false)), reason: "another binary"},
		"a replaced binary":  {node: node(running(34, true)), reason: "another binary"},
		"dies late":          {node(running(34, false)), service.StableAfter - time.Second, "died 9s after"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				want := Want{Minor: version.V1(34), Not: "old", Timeout: time.Minute}
				expect(t, startAndVerify(t.Context(), c.node, want, standIn{time.Now(), cmp.Or(c.life, time.Hour)}.follow), c.reason)
			})
		})
	}
}

func TestCluster(t *testing.T) {
	for name, c := range map[string]struct {
		version            string
		ready, wantReady   bool
		silent             bool // it posts no status, and renews no Lease
		onlyRenews         bool
		breaks             int
		mayBeAway, sameOld bool
		reason             string
	}{
		"well":                           {ready: true, wantReady: true},
		"the old version":                {version: "v1.33.4", ready: true, mayBeAway: true, reason: "waiting for the Node to show v1.34.3"},
		"not Ready":                      {wantReady: true, reason: "waiting for the Node to be Ready (no CNI)"},
		"not Ready before either":        {},
		"it has posted before the watch": {ready: true, wantReady: true, onlyRenews: true},
		"the outgoing kubelet's beat":    {ready: true, wantReady: true, silent: true, reason: "waiting for the Node to be Ready (its heartbeat"},
		"the beat from before":           {ready: true, wantReady: true, onlyRenews: true, sameOld: true, reason: "waiting for the Node to be Ready (its heartbeat"},
		"a short absence":                {breaks: 5},
		"away":                           {breaks: 1000, reason: "waiting for the API server (refused)"},
		"away, where it may be":          {breaks: 1000, mayBeAway: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				beat := time.Now()
				time.Sleep(time.Second / 2)
				n := node(running(34, false))
				n.Lease = func(context.Context) (string, error) {
					if c.silent {
						return beat.String(), nil
					}
					return time.Now().Truncate(10 * time.Second).String(), nil
				}
				n.Watch = func(ctx context.Context, seen func(apiserver.NodeStatus)) error {
					if c.breaks--; c.breaks < 0 {
						status := apiserver.NodeStatus{Version: cmp.Or(c.version, n.Version), Ready: c.ready, Heartbeat: beat, Message: "no CNI"}
						seen(status)
						if !c.silent && !c.onlyRenews {
							status.Heartbeat = beat.Add(-time.Hour) // the clock may have been set back
							seen(status)
						}
						<-ctx.Done()
					}
					return errors.New("refused")
				}
				want := Want{Minor: version.V1(34), Timeout: time.Minute, APIOptional: c.mayBeAway, Expect: state.Expect{Ready: c.wantReady}}
				if c.sameOld {
					want.Expect.Heartbeat = beat
				}
				expect(t, startAndVerify(t.Context(), n, want, standIn{time.Now(), time.Hour}.follow), c.reason)
			})
		})
	}
}

func TestStaticPods(t *testing.T) {
	const apiBack = 20 * time.Second
	for name, c := range map[string]struct {
		runs   func(age time.Duration) bool
		reason string
	}{
		"left alone":                  {func(time.Duration) bool { return true }, ""},
		"made anew":                   {func(age time.Duration) bool { return age < apiBack+3*time.Second || age > apiBack+15*time.Second }, ""},
		"lost once the Node is Ready": {func(age time.Duration) bool { return age < apiBack+3*time.Second }, "waiting for the static pods (not running: etcd)"},
		"crash-looping":               {func(age time.Duration) bool { return age%(8*time.Second) < 5*time.Second }, "waiting for the static pods"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n, kubelet := node(running(34, false)), standIn{time.Now(), time.Hour}
				n.Containers = func(context.Context) ([]cri.Container, error) {
					return map[bool][]cri.Container{true: {{Name: "etcd"}}}[c.runs(kubelet.Age())], nil
				}
				n.Watch = func(ctx context.Context, seen func(apiserver.NodeStatus)) error {
					time.Sleep(apiBack)
					seen(apiserver.NodeStatus{Version: n.Version})
					<-ctx.Done()
					return ctx.Err()
				}
				want := Want{Minor: version.V1(34), Timeout: time.Minute, Expect: state.Expect{StaticContainers: []string{"etcd"}}}
				expect(t, startAndVerify(t.Context(), n, want, kubelet.follow), c.reason)
			})
		})
	}
}

func TestHealthz(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/healthz" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	for reason, e := range map[string]state.Expect{
		"":                    {Healthz: server.URL + "/healthz"},
		"waiting for healthz": {Healthz: server.URL + "/sick"},
	} {
		want := Want{Minor: version.V1(34), Expect: e, Timeout: map[bool]time.Duration{true: time.Minute, false: time.Second / 2}[reason == ""]}
		expect(t, startAndVerify(t.Context(), node(running(34, false)), want, standIn{time.Now().Add(-service.StableAfter), time.Hour}.follow), reason)
	}
}

func TestOnlyTheKubeletsFaultIsAFailure(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Kubelet(cancelled, node(service.Status{Starting: true}), Want{Timeout: time.Minute}); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	slow := fmt.Errorf("asking systemd: %w", context.DeadlineExceeded)
	if _, err := Kubelet(t.Context(), Probes{Status: func() (service.Status, error) { return service.Status{}, slow }}, Want{Timeout: time.Minute}); !errors.Is(err, slow) {
		t.Error(err)
	}
}
