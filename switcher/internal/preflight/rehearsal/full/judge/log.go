package judge

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"kubelet-switch/switcher/internal/kubelet/log"
)

// Verbosity is the log level at which a kubelet logs its plan for each pod.
const Verbosity = "3"

// keptLines bounds the memory used for a kubelet that logs without end.
const keptLines = 2000

// harmlessErrors are logged by every rehearsed kubelet, and must not be mistaken for the cause of its exit.
var harmlessErrors = []string{
	"running with insufficient permissions", "Skipping pod synchronization", "RuntimeConfig from runtime service failed", "container with oom score",
}

// firstLines are parts of what a kubelet logs before it does anything slow.
var firstLines = []string{"] FLAG: --", `"Kubelet version"`, "] Version: v"}

// Log holds the relevant parts of a kubelet's output. A line that isn't understood leaves its pod unjudged.
type Log struct {
	// Started means that the kubelet has passed every startup step that can be fatal.
	Started bool
	// logged means that there is a line, and familiar that there is one of firstLines.
	logged, familiar bool
	// validation has the lines before the kubelet's version, and validated means that this has come.
	validation []string
	validated  bool
	// plans are keyed by pod. Only a pod's first plan counts: later ones result from the proxies' responses, and from
	// probes that have no network.
	plans map[string]plan
	// static holds the log lines that list the static pods that the kubelet accepted.
	static string
	pods   log.Pods
	// refused are the manifests that it can't use, and why.
	refused map[string]string
	// last holds the latest lines, without informational and harmless ones.
	last []string
}

// plan is what a kubelet intends to do with a pod.
type plan struct {
	killPod, createSandbox bool
	// kill names the containers to kill by their ids, and says why.
	kill string
}

type patterns struct{ plan, kill, manifest, oldManifest, chatter *regexp.Regexp }

// Compiled on first use: the loader is this same binary, and must start fast.
var pattern = sync.OnceValue(func() patterns {
	return patterns{
		plan:        regexp.MustCompile(`KillPod: ?(true|false),? CreateSandbox: ?(true|false)`),
		kill:        regexp.MustCompile(`ContainersToKill: ?map\[(.*)`),
		manifest:    regexp.MustCompile(`"Could not process manifest file" err=("(?:[^"\\]|\\.)*") path=("(?:[^"\\]|\\.)*")`),
		oldManifest: regexp.MustCompile(`Can't process manifest file ("(?:[^"\\]|\\.)*"): (.*)`),
		chatter:     regexp.MustCompile(`^[IW]\d{4} |^Flag --|` + strings.Join(harmlessErrors, "|")),
	}
})

// Add takes one line.
func (l *Log) Add(line string) {
	if l.plans == nil {
		l.plans, l.refused = map[string]plan{}, map[string]string{}
	}
	l.pods.Add(line)
	l.logged = l.logged || line != ""
	l.familiar = l.familiar || slices.ContainsFunc(firstLines, func(part string) bool { return strings.Contains(line, part) })
	switch {
	case l.validated, len(l.validation) > keptLines, strings.Contains(line, firstLines[0]):
	case strings.Contains(line, firstLines[1]) || strings.Contains(line, firstLines[2]):
		l.validated = true
	default:
		l.validation = append(l.validation, line)
	}
	switch {
	case strings.Contains(line, "computePodActions got"):
		l.Started = true
		l.addPlan(line)
	case strings.Contains(line, "Starting Kubelet Plugin Manager"):
		l.Started = true
	case strings.Contains(line, `"SyncLoop ADD" source="file"`), strings.Contains(line, `SyncLoop (ADD, "file")`):
		l.static += line
	case strings.Contains(line, "process manifest file"):
		l.addRefusal(line)
	}
	// Keep the first line of a panic: its stack traces must not push it out.
	if len(l.last) >= keptLines && !strings.HasPrefix(line, "E") && !strings.HasPrefix(line, "F") && !strings.HasPrefix(line, "panic:") {
		return
	}
	if len(l.last) >= 2*keptLines {
		l.last = slices.Clone(l.last[keptLines:])
	}
	if !pattern().chatter.MatchString(line) {
		l.last = append(l.last, line)
	}
}

func (l *Log) addPlan(line string) {
	pod := log.PodOf(line)
	flags, kill := pattern().plan.FindStringSubmatch(line), pattern().kill.FindStringSubmatch(line)
	if _, known := l.plans[pod]; !known && pod != "" && flags != nil && kill != nil {
		l.plans[pod] = plan{killPod: flags[1] == "true", createSandbox: flags[2] == "true", kill: kill[1]}
	}
}

func (l *Log) addRefusal(line string) {
	if m := pattern().manifest.FindStringSubmatch(line); m != nil {
		l.refused[log.Unquote(m[2])] = log.Unquote(m[1])
	} else if m := pattern().oldManifest.FindStringSubmatch(line); m != nil {
		l.refused[log.Unquote(m[1])] = m[2]
	}
}

// Validation returns what the kubelet has logged while it read its settings, or nil if it has not started.
func (l *Log) Validation() *string {
	if !l.validated || !l.Started {
		return nil
	}
	return new(strings.Join(l.validation, "\n"))
}

// RefusedManifests returns the paths of the static pods' manifests that the kubelet can't use.
func (l *Log) RefusedManifests() []string { return slices.Sorted(maps.Keys(l.refused)) }

// tookStatic reports whether the kubelet accepted a static pod of this name from a manifest.
func (l *Log) tookStatic(pod string) bool {
	namespace, name, _ := strings.Cut(pod, "/")
	words := strings.FieldsFunc(l.static, func(r rune) bool { return strings.ContainsRune("\"[](), \n", r) })
	return slices.Contains(words, pod) || slices.Contains(words, name+"_"+namespace)
}

func (l *Log) lastError() string {
	return log.Cause(log.Parse(strings.Join(l.last, "\n"))).Text
}
