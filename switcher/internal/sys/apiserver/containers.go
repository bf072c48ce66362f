package apiserver

import (
	"cmp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Container is one container of a pod, from the pod's spec and status. Its ids are the runtime's, without a scheme.
type Container struct {
	Name, ID string
	// Started is zero unless it is running.
	Started time.Time
	// Exit is its most recent one, or the zero value.
	Exit Exit
	// Killable means that it has a probe whose failure makes the kubelet kill it.
	Killable bool
	// ProbeWindow is how long its probes need to fail, once the kubelet runs them.
	ProbeWindow time.Duration
	// InitialDelay is how long after a start its probes begin. StartAllowance is how long its spec lets it take to start.
	InitialDelay, StartAllowance time.Duration
}

// Exit is how one run of a container ended.
type Exit struct {
	ID, Reason string
	Code       int
	Ran        time.Duration
}

// BySignal reports whether the container ended on SIGKILL or SIGTERM, other than for lack of memory.
func (e Exit) BySignal() bool { return (e.Code == 128+9 || e.Code == 128+15) && !e.OutOfMemory() }

func (e Exit) OutOfMemory() bool { return e.Reason == "OOMKilled" }

// Flaps reports whether the container was restarting even before now, by crashing or by failing its probes.
func (c Container) Flaps(now time.Time) bool {
	const stable = 10 * time.Minute // after this long, the kubelet resets a container's back-off
	return !c.Started.IsZero() && c.Exit.ID != "" && c.Exit.Ran < stable && now.Sub(c.Started) < stable && (c.Killable || !c.Exit.BySignal())
}

// probe has the API server's defaults filled in.
type probe struct{ InitialDelaySeconds, PeriodSeconds, TimeoutSeconds, FailureThreshold int }

// window is the longest time that a number of attempts takes. After a restart the kubelet waits up to one period first.
func (p *probe) window(attempts int) time.Duration {
	return time.Duration(p.PeriodSeconds+(attempts-1)*max(p.PeriodSeconds, p.TimeoutSeconds)+p.TimeoutSeconds) * time.Second
}

type containerSpec struct {
	Name                                        string
	StartupProbe, LivenessProbe, ReadinessProbe *probe
	Resources                                   struct{ Requests map[string]resource.Quantity }
}

type containerState struct {
	Waiting    *struct{ Reason, Message string }
	Running    struct{ StartedAt time.Time }
	Terminated *struct {
		ContainerID, Reason   string
		ExitCode              int
		StartedAt, FinishedAt time.Time
	}
}

type containerStatus struct {
	Name, ContainerID string
	State, LastState  containerState
}

func (s containerSpec) container(statuses []containerStatus) Container {
	c := Container{Name: s.Name, Killable: s.LivenessProbe != nil || s.StartupProbe != nil}
	for _, p := range []*probe{s.LivenessProbe, s.ReadinessProbe} {
		if p != nil {
			c.ProbeWindow = max(c.ProbeWindow, p.window(p.FailureThreshold))
			c.InitialDelay = max(c.InitialDelay, time.Duration(p.InitialDelaySeconds)*time.Second)
		}
	}
	c.StartAllowance = c.InitialDelay
	// The other probes begin once this one has passed. While it fails, the pod is not Ready.
	if p := s.StartupProbe; p != nil {
		c.ProbeWindow += p.window(1)
		c.StartAllowance += time.Duration(p.InitialDelaySeconds)*time.Second + p.window(p.FailureThreshold)
	}
	for _, status := range statuses {
		if status.Name != s.Name {
			continue
		}
		c.ID, c.Started = runtimeID(status.ContainerID), status.State.Running.StartedAt
		if t := cmp.Or(status.State.Terminated, status.LastState.Terminated); t != nil {
			c.Exit = Exit{runtimeID(t.ContainerID), t.Reason, t.ExitCode, t.FinishedAt.Sub(t.StartedAt)}
		}
	}
	return c
}

func runtimeID(id string) string {
	_, id, _ = strings.Cut(id, "://")
	return id
}
