package log

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Pods collects what the logs of a kubelet and its container runtime say about pods. It is safe for concurrent use.
// A pod is named as namespace/name.
type Pods struct {
	mu sync.Mutex
	// unfit are the pods that have failed a predicate. Their next Warning Event is their denial.
	unfit                   map[string]bool
	denied                  map[string]Denial
	syncErrors, mountErrors map[string]string
	// mountRetries says by when a mount that still fails will have failed again.
	mountRetries map[string]time.Time
	stopped      map[string]bool
	hasRuntime   bool
}

// Denial is why a kubelet did not admit a pod.
type Denial struct{ Reason, Message string }

type podPatterns struct{ pod, oldPod, volume, denial, warning, stop *regexp.Regexp }

var podPattern = sync.OnceValue(func() podPatterns {
	return podPatterns{
		pod:     regexp.MustCompile(` pod="([^"/]+)/([^"]+)"`),
		oldPod:  regexp.MustCompile(`"([^"_]+)_([^"_(]+)\([^"]*\)"`), // before 1.21: "name_namespace(uid)"
		volume:  regexp.MustCompile(`MountVolume\.\w+ failed for volume .*\(UID: \\?"([\w-]+)\\?"\) ?: (.*)`),
		denial:  regexp.MustCompile(` reason="([^"]*)" message=("(?:[^"\\]|\\.)*")`),
		warning: regexp.MustCompile(` object="([^"]+)".* type="Warning"`),
		stop:    regexp.MustCompile(`\b[0-9a-f]{64}\b`),
	}
})

// Add takes one line.
func (p *Pods) Add(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.denied == nil {
		p.unfit, p.denied, p.stopped = map[string]bool{}, map[string]Denial{}, map[string]bool{}
		p.syncErrors, p.mountErrors, p.mountRetries = map[string]string{}, map[string]string{}, map[string]time.Time{}
	}
	has := func(text string) bool { return strings.Contains(line, text) }
	p.hasRuntime = p.hasRuntime || has(" level=info msg=")
	switch {
	case has("StopContainer for "), has("Stopping container: "), has("Killing container "): // containerd, CRI-O, the kubelet
		p.stopped[podPattern().stop.FindString(line)] = true
	case has("Error syncing pod"):
		if pod := PodOf(line); p.syncErrors[pod] == "" { // later errors are often only a back-off
			p.syncErrors[pod] = syncError(line)
		}
	case has(`"Pod admission denied"`) && has(`operation="resize"`):
		delete(p.unfit, PodOf(line)) // the pod keeps running at its old size
	case has(`"Resize cannot be accommodated"`): // before 1.36, only this next line tells such a denial from a rejection
		delete(p.unfit, PodOf(line))
		delete(p.denied, PodOf(line))
	case has(`"Pod admission denied"`):
		p.addDenial(PodOf(line), line)
	case has(`"Predicate failed on Pod"`):
		p.unfit[PodOf(line)] = true
	case has(`"Event occurred"`):
		// Before 1.33 only the Event gives the reason at once. The pod's status follows when it has stopped.
		if m := podPattern().warning.FindStringSubmatch(line); m != nil && p.unfit[m[1]] {
			p.addDenial(m[1], line)
		}
	case has("MountVolume."):
		if m := podPattern().volume.FindStringSubmatch(line); m != nil {
			const slack = 3 * time.Second
			_, backOff, _ := strings.Cut(line, "(durationBeforeRetry ")
			backOff, _, _ = strings.Cut(backOff, ")")
			pause, _ := time.ParseDuration(backOff) // without one, the slack must do
			p.mountErrors[m[1]], p.mountRetries[m[1]] = m[2], time.Now().Add(pause+slack)
		}
	}
}

func (p *Pods) addDenial(pod, line string) {
	_, known := p.denied[pod]
	if m := podPattern().denial.FindStringSubmatch(line); m != nil && !known {
		p.denied[pod] = Denial{Reason: m[1], Message: Unquote(m[2])}
	}
}

func lookUp[T any](p *Pods, read func() T) T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return read()
}

// Denial returns the zero value for a pod that was not denied.
func (p *Pods) Denial(pod string) Denial { return lookUp(p, func() Denial { return p.denied[pod] }) }

// SyncError returns the first error with which a sync of the pod ended.
func (p *Pods) SyncError(pod string) string {
	return lookUp(p, func() string { return p.syncErrors[pod] })
}

// MountError returns why a volume of the pod with this UID could not be mounted.
func (p *Pods) MountError(uid string) string {
	return lookUp(p, func() string { return p.mountErrors[uid] })
}

// MountStillFails is false once a retry was due and no error followed. By default a kubelet does not log the success.
func (p *Pods) MountStillFails(uid string) bool {
	return lookUp(p, func() bool { return time.Now().Before(p.mountRetries[uid]) })
}

// Stopped reports whether the kubelet has asked for the container with this id to be stopped.
func (p *Pods) Stopped(id string) bool { return lookUp(p, func() bool { return p.stopped[id] }) }

// LogsStops reports whether the runtime's log is among the lines, so that Stopped misses no request.
func (p *Pods) LogsStops() bool { return lookUp(p, func() bool { return p.hasRuntime }) }

// PodOf returns the pod that a line is about, or "".
func PodOf(line string) string {
	if m := podPattern().pod.FindStringSubmatch(line); m != nil {
		return m[1] + "/" + m[2]
	}
	if m := podPattern().oldPod.FindStringSubmatch(line); m != nil {
		return m[2] + "/" + m[1]
	}
	return ""
}

func syncError(line string) string {
	text := Cause(Parse(line)).Text
	if _, cause, found := strings.Cut(text, "skipping: "); found {
		return cause
	}
	return text
}

// Unquote returns the text of a quoted value in a log line.
func Unquote(quoted string) string {
	if text, err := strconv.Unquote(quoted); err == nil {
		return text
	}
	return quoted
}
