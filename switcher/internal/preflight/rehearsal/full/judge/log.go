package judge

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/apiproxy"
)

// Verbosity is the log level at which a kubelet logs its plan for each pod.
const Verbosity = "3"

// keptLines bounds the memory used for a kubelet that logs without end.
const keptLines = 2000

// harmlessErrors are logged by every rehearsed kubelet, and must not be mistaken for the cause of its exit.
var harmlessErrors = []string{
	"running with insufficient permissions", "Skipping pod synchronization", "RuntimeConfig from runtime service failed", "container with oom score",
}

// Log holds the relevant parts of a kubelet's output. A line that isn't understood leaves its pod unjudged.
type Log struct {
	// Started means that the kubelet has passed every startup step that can be fatal.
	Started bool
	// plans are keyed by pod. Only a pod's first plan counts: later ones result from the proxies' responses, and from
	// probes that have no network.
	plans map[string]plan
	// static holds the log lines that list the static pods that the kubelet accepted.
	static string
	// stuck says why the kubelet could not sync a pod, by name or UID.
	stuck map[string]string
	// denied are the pods that the kubelet did not admit. A static pod may have no mirror pod to report that on.
	denied map[string]apiproxy.Failure
	unfit  map[string]bool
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

type patterns struct{ pod, oldPod, plan, kill, manifest, oldManifest, volume, denial, warning, chatter *regexp.Regexp }

// Compiled on first use: the loader is this same binary, and must start fast.
var pattern = sync.OnceValue(func() patterns {
	return patterns{
		pod: regexp.MustCompile(` pod="([^"/]+)/([^"]+)"`),
		// Before 1.21: "name_namespace(uid)".
		oldPod:      regexp.MustCompile(`"([^"_]+)_([^"_(]+)\([^"]*\)"`),
		plan:        regexp.MustCompile(`KillPod: ?(true|false),? CreateSandbox: ?(true|false)`),
		kill:        regexp.MustCompile(`ContainersToKill: ?map\[(.*)`),
		manifest:    regexp.MustCompile(`"Could not process manifest file" err=("(?:[^"\\]|\\.)*") path=("(?:[^"\\]|\\.)*")`),
		oldManifest: regexp.MustCompile(`Can't process manifest file ("(?:[^"\\]|\\.)*"): (.*)`),
		volume:      regexp.MustCompile(`MountVolume\.\w+ failed for volume .*\(UID: \\?"([\w-]+)\\?"\) : (.*)`),
		denial:      regexp.MustCompile(` reason="([^"]*)" message=("(?:[^"\\]|\\.)*")`),
		warning:     regexp.MustCompile(` object="([^"]+)".* type="Warning"`),
		chatter:     regexp.MustCompile(`^[IW]\d{4} |^Flag --|` + strings.Join(harmlessErrors, "|")),
	}
})

// Add takes one line.
func (l *Log) Add(line string) {
	if l.plans == nil {
		l.plans, l.stuck, l.refused = map[string]plan{}, map[string]string{}, map[string]string{}
		l.denied, l.unfit = map[string]apiproxy.Failure{}, map[string]bool{}
	}
	switch {
	case strings.Contains(line, "computePodActions got"):
		l.Started = true
		l.addPlan(line)
	case strings.Contains(line, "Starting Kubelet Plugin Manager"):
		l.Started = true
	case strings.Contains(line, `"SyncLoop ADD" source="file"`), strings.Contains(line, `SyncLoop (ADD, "file")`):
		l.static += line
	case strings.Contains(line, "Error syncing pod"):
		l.stuck[podOf(line)] = errorOf(line)
	case strings.Contains(line, `"Pod admission denied"`):
		l.addDenial(podOf(line), line)
	case strings.Contains(line, `"Predicate failed on Pod"`):
		l.unfit[podOf(line)] = true
	case strings.Contains(line, `"Event occurred"`):
		// Before 1.33 only the Event gives the reason at once. The pod's status follows when it has stopped.
		if m := pattern().warning.FindStringSubmatch(line); m != nil && l.unfit[m[1]] {
			l.addDenial(m[1], line)
		}
	case strings.Contains(line, "MountVolume."):
		if m := pattern().volume.FindStringSubmatch(line); m != nil {
			l.stuck[m[1]] = "a volume can't be mounted: " + m[2]
		}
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
	pod := podOf(line)
	flags, kill := pattern().plan.FindStringSubmatch(line), pattern().kill.FindStringSubmatch(line)
	if _, known := l.plans[pod]; !known && flags != nil && kill != nil {
		l.plans[pod] = plan{killPod: flags[1] == "true", createSandbox: flags[2] == "true", kill: kill[1]}
	}
}

func (l *Log) addDenial(pod, line string) {
	_, known := l.denied[pod]
	if m := pattern().denial.FindStringSubmatch(line); m != nil && !known {
		l.denied[pod] = apiproxy.Failure{Reason: m[1], Message: unquote(m[2])}
	}
}

func (l *Log) addRefusal(line string) {
	if m := pattern().manifest.FindStringSubmatch(line); m != nil {
		l.refused[unquote(m[2])] = unquote(m[1])
	} else if m := pattern().oldManifest.FindStringSubmatch(line); m != nil {
		l.refused[unquote(m[1])] = m[2]
	}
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

func podOf(line string) string {
	if m := pattern().pod.FindStringSubmatch(line); m != nil {
		return m[1] + "/" + m[2]
	}
	if m := pattern().oldPod.FindStringSubmatch(line); m != nil {
		return m[2] + "/" + m[1]
	}
	return ""
}

func errorOf(line string) string {
	text := log.Cause(log.Parse(line)).Text
	if _, cause, found := strings.Cut(text, "skipping: "); found {
		return cause
	}
	return text
}

func unquote(quoted string) string {
	if text, err := strconv.Unquote(quoted); err == nil {
		return text
	}
	return quoted
}
