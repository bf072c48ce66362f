package judge

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/preflight/rehearsal/full/apiproxy"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/criproxy"
	"kubelet-switch/switcher/internal/sys/cri"
)

// These pods were running, under 1.33, when the kubelets in testdata were rehearsed on the real node. The label that
// picky selects had been removed from the Node.
var (
	picky  = running("picky", "api", "06909bbe-668d-4a5e-9207-97a831065389", "e39b607008ad08c33187239d8e5d989bcec21dc7370e1f70180766b2d2964d3d")
	plain  = running("plain", "api", "d9afe96b-ccd0-4bd3-9769-4689921b437e", "fb7ab316b1dc9217e859eaa368883c50b34489b4bc5e3be4b0fd46012de1c867")
	static = running("static-node1", "file", "91cd52902b42dba761a798f90748fb28", "35b8d9d7b20a3aa96fcabdd1bba03eaeaa23751aa724b20813eb9f3563f71735")
)

func running(name, source, uid, container string) cri.RunningPod {
	return cri.RunningPod{Name: "default/" + name, UID: uid, Source: source, Sandboxes: []string{"sandbox-" + name}, Containers: []cri.RunningContainer{{ID: container, Name: "c"}}}
}

// record returns the record of a kubelet that has started, reported the Node's status and tried to run the new pod.
func record(pods ...cri.RunningPod) Record {
	r := Record{
		Before: pods, After: pods, Log: &Log{}, NodeName: "node1",
		Runtime: criproxy.Tried{Stop: map[string]bool{}, Run: map[string]bool{apiproxy.NewPodUID: true}},
		Cluster: &apiproxy.Traffic{NodeName: "node1", Reported: true, Failed: map[string]apiproxy.Failure{}},
	}
	for _, p := range pods {
		r.Cluster.Pods = append(r.Cluster.Pods, apiproxy.Pod{Name: p.Name, UID: p.UID})
	}
	r.Log.Add(info + `"Starting Kubelet Plugin Manager"`)
	r.Log.Add(planLine(cri.RunningPod{Name: apiproxy.NewPod}, "KillPod: true, CreateSandbox: true", ""))
	return r
}

const info, failure = "I1225 18:13:05.755583       9 file.go:1] ", "E1225 18:13:05.755583       9 file.go:1] "

func planLine(pod cri.RunningPod, flags, kill string) string {
	return fmt.Sprintf(`%s"computePodActions got for pod" podActions="%s, Attempt: 0, ContainersToKill: map[%s]" pod=%q`, info, flags, kill, pod.Name)
}

const keepPod = "KillPod: false, CreateSandbox: false"

func fates(o Outcome) string {
	var all []string
	for _, p := range o.Pods {
		all = append(all, []string{"unjudged", "kept", "restarted", "rejected"}[p.Fate])
	}
	return strings.Join(all, " ")
}

func TestRealKubelets(t *testing.T) {
	for version, want := range map[string]string{
		"1.22.4": "rejected restarted restarted",
		"1.30.3": "rejected restarted restarted",
		"1.33.4": "rejected kept kept",
		"1.34.3": "rejected kept restarted",
		// These are builds from OpenShift's source tree, on containerd 2.3. The containers had other ids, which no line here depends on.
		"1.35.6": "rejected kept restarted",
		"1.36.3": "rejected kept restarted",
	} {
		log, err := os.ReadFile("testdata/" + version + ".txt")
		if err != nil {
			t.Fatal(err)
		}
		r := record(picky, plain, static)
		r.Log = &Log{}
		for line := range strings.Lines(string(log)) {
			r.Log.Add(strings.TrimSuffix(line, "\n"))
		}
		for _, pod := range r.Before { // some recordings end with the plans
			r.Log.Add(syncError(pod, refusedByTheProxy))
		}
		o, pending := Judge(r)
		if fates(o) != want || pending != 0 || o.NewPod != "" || !strings.Contains(o.Pods[0].Why, "NodeAffinity") {
			t.Errorf("%s: %+v with %d pending; want %s", version, o, pending, want)
		}
	}
}

func TestFateOfOnePod(t *testing.T) {
	id := plain.Containers[0].ID
	refusal := failure + `"Could not process manifest file" err="static pods may not reference secrets" path="/m/a.yaml"`
	for name, c := range map[string]struct {
		pod     cri.RunningPod
		happen  func(*Record)
		want    string
		why     string
		pending int
	}{
		"silence is no pass": {plain, func(*Record) {}, "unjudged", "did not sync it in time", 1},
		"a plan in unknown words is no pass": {plain, func(r *Record) {
			r.Log.Add(info + `"computePodActions got for pod" podActions="nothing" pod="default/plain"`)
		}, "unjudged", "", 1},
		"the words of 1.20": {plain, func(r *Record) {
			r.Log.Add(info + `computePodActions got {KillPod:false CreateSandbox:false ContainersToKill:map[]} for pod "plain_default(d9afe96b)"`)
		}, "kept", "", 0},
		"a probe that fails later": {plain, func(r *Record) {
			r.Log.Add(planLine(plain, keepPod, ""))
			r.Log.Add(planLine(plain, keepPod, id+": failed liveness probe"))
			r.Runtime.Stop[id] = true
		}, "kept", "", 0},
		"a probe that fails at once": {plain, func(r *Record) { r.Log.Add(planLine(plain, keepPod, id+": failed liveness probe")) }, "unjudged", "probe", 0},
		"stopped for its cgroup": {plain, func(r *Record) {
			r.Runtime.Stop["sandbox-plain"] = true
			r.Log.Add(planLine(plain, keepPod, ""))
		}, "restarted", "", 1},
		"stopped for good": {plain, func(r *Record) { r.Log.Add(planLine(plain, "KillPod: true, CreateSandbox: false", "")) }, "rejected", "not started again", 0},
		"given up in its status": {plain, func(r *Record) {
			r.Cluster.Failed[plain.Name] = apiproxy.Failure{Reason: "OutOfcpu", Message: "no cpu"}
		}, "rejected", "no cpu", 0},
		"given up for want of a device plugin": {plain, func(r *Record) {
			r.Cluster.Pods[0].Devices = true
			r.Cluster.Failed[plain.Name] = apiproxy.Failure{Reason: "UnexpectedAdmissionError"}
		}, "unjudged", "device", 0},
		"restarted by the live kubelet meanwhile": {plain, func(r *Record) {
			r.Log.Add(planLine(plain, "KillPod: true, CreateSandbox: false", ""))
			r.After = []cri.RunningPod{running("plain", "api", plain.UID, "another")}
		}, "unjudged", "changed", 0},
		"gone meanwhile":         {plain, func(r *Record) { r.After = nil }, "", "", 0},
		"being deleted":          {plain, func(r *Record) { r.Cluster.Pods[0].Leaving = true }, "", "", 0},
		"the API server is away": {plain, func(r *Record) { r.Cluster.Unreadable, r.Cluster.Pods = "refused", nil }, "unjudged", "refused", 0},
		"a volume of a static pod": {static, func(r *Record) {
			r.Log.Add(info + `"SyncLoop ADD" source="file" pods=["default/static-node1"]`)
			r.Log.Add(failure + `Error: MountVolume.SetUp failed for volume "v" pod "static-node1" (UID: "` + static.UID + `") : no such socket`)
		}, "unjudged", "no such socket", 0},
		"a refused manifest": {static, func(r *Record) {
			r.Log.Add(refusal)
			r.Manifests = map[string]string{"/m/a.yaml": "default/static"}
		}, "rejected", "may not reference secrets", 0},
		"another's refused manifest": {static, func(r *Record) {
			r.Log.Add(refusal)
			r.Manifests = map[string]string{"/m/a.yaml": "default/other"}
		}, "unjudged", "", 1},
		"no manifest": {static, func(r *Record) { r.Runtime.Stop[static.Containers[0].ID] = true }, "rejected", "no manifest", 0},
		"a manifest that was just removed": {static, func(r *Record) {
			r.Runtime.Stop[static.Containers[0].ID], r.ManifestsChanged = true, true
		}, "unjudged", "just changed", 0},
	} {
		r := record(c.pod)
		c.happen(&r)
		o, pending := Judge(r)
		if fates(o) != c.want || pending != c.pending || c.why != "" && !strings.Contains(o.Pods[0].Why, c.why) {
			t.Errorf("%s: %+v with %d pending", name, o.Pods, pending)
		}
	}
}

func TestEnds(t *testing.T) {
	const harmless = failure + `"Kubelet running with insufficient permissions" err="kubelet needs to run as uid 0"`
	for name, c := range map[string]struct {
		end          End
		lines        []string
		death, doubt string
	}{
		"its own words":      {Exited, []string{harmless, failure + `"command failed" err="bad size"`}, "bad size", ""},
		"noise after them":   {Exited, []string{failure + `"Failed to start ContainerManager" err="bad flag"`, failure + `"Skipping pod synchronization"`}, "Failed to start ContainerManager: bad flag", ""},
		"a long panic":       {Exited, append([]string{"panic: bad checkpoint"}, slices.Repeat([]string{"main.f()"}, 3*keptLines)...), "bad checkpoint", ""},
		"no word":            {Exited, []string{harmless}, "it exits without an error message", ""},
		"the sandbox's wall": {Exited, []string{failure + `"command failed" err="mkdir /data: read-only file system"`}, "", "the sandbox may have caused"},
		"a proxy's refusal":  {Exited, []string{failure + `"command failed" err="rpc error: not in a rehearsal"`}, "", "the sandbox may have caused"},
		"out of memory":      {Killed, nil, "", "memory"},
		"out of time":        {Stopped, nil, "", "in time"},
	} {
		r := Record{End: c.end, Log: &Log{}}
		for _, line := range c.lines {
			r.Log.Add(line)
		}
		if o, _ := Judge(r); o.StartupError != c.death || !strings.Contains(o.Inconclusive, c.doubt) || (o.Inconclusive == "") != (c.doubt == "") {
			t.Errorf("%s: %+v", name, o)
		}
	}
}

func TestNewPod(t *testing.T) {
	r := record()
	clear(r.Runtime.Run)
	if o, pending := Judge(r); !o.NewPodUntried || pending != 1 {
		t.Errorf("before it is tried: %+v", o)
	}
	pod := `kubelet-switch-rehearsal_kube-system(` + apiproxy.NewPodUID + `)`
	cause := fmt.Sprintf("failed to %q for %q with CreatePodSandboxError: %q", "CreatePodSandbox", pod, fmt.Sprintf("Failed to generate sandbox config for pod %q: open /run/resolv.conf: no such file", pod))
	r.Log.Add(fmt.Sprintf(`%s"Error syncing pod, skipping" err=%q pod=%q`, failure, cause, apiproxy.NewPod))
	if o, pending := Judge(r); o.NewPod != "open /run/resolv.conf: no such file" || o.NewPodUntried || pending != 0 {
		t.Errorf("with no resolv.conf: %+v", o)
	}
	r.Cluster.Failed[apiproxy.NewPod] = apiproxy.Failure{Reason: "OutOfpods", Message: "full"}
	if o, pending := Judge(r); o.NewPod != "" || pending != 0 {
		t.Errorf("on a full node: %+v", o)
	}
}

func TestTheNode(t *testing.T) {
	r := record()
	r.Cluster.Allocatable = map[string]string{"cpu": "2", "memory": "4Gi", "pods": "110", "ephemeral-storage": "1000", "example.com/gpu": "1"}
	r.Cluster.NewAllocatable = map[string]string{"cpu": "1990m", "memory": "3Gi", "pods": "250", "example.com/gpu": "0"}
	if o, _ := Judge(r); !slices.Equal(o.Shrinks, []Shrink{{"memory", "4096Mi", "3072Mi"}}) {
		t.Errorf("%+v", o.Shrinks)
	}
	r.Cluster.NodeName = "node2"
	if o, pending := Judge(r); o.OtherNode != "node2" || pending != 0 {
		t.Errorf("%+v", o)
	}
}

const refusedByTheProxy = `failed to "StartContainer" for "c" with CreateContainerError: "not in a rehearsal"`

func syncError(pod cri.RunningPod, err string) string {
	return fmt.Sprintf(`%s"Error syncing pod, skipping" err=%q pod=%q`, failure, err, pod.Name)
}

func TestContainerThatCannotBeCreated(t *testing.T) {
	configError := func(message string) string {
		return fmt.Sprintf(`failed to "StartContainer" for "c" with CreateContainerConfigError: %q`, message)
	}
	const userns = `the feature gate "UserNamespacesSupport" is disabled: can't set spec.HostUsers`
	for err, want := range map[string]string{
		refusedByTheProxy: "",
		`failed to "ConfigPodSandbox" for "3f1" with ConfigPodSandboxError: "no user namespaces"`: "no user namespaces",
		configError(userns): userns,
		"[" + refusedByTheProxy + ", " + configError(userns) + "]":            userns,
		configError(`secret "db" not found`):                                  "",
		configError(`failed to prepare subPath for volumeMount "v"`):          "",
		configError("chown /var/lib/kubelet/pods/x: operation not permitted"): "",
	} {
		r := record(plain)
		r.Log.Add(planLine(plain, keepPod, plain.Containers[0].ID))
		r.Log.Add(syncError(plain, err))
		if o, pending := Judge(r); pending != 0 || fates(o) != "restarted" || o.Pods[0].CreateError != want {
			t.Errorf("%s: %+v with %d pending", err, o.Pods, pending)
		}
	}
}

func TestLogThatIsNotUnderstood(t *testing.T) {
	recorded, err := os.ReadFile("testdata/1.34.3.txt")
	if err != nil {
		t.Fatal(err)
	}
	reworded := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(string(recorded)) }
	otherPlans := reworded("computePodActions got", "Decided", "Error syncing pod", "Sync failed")
	untried := func(r *Record) { clear(r.Runtime.Run) }
	for name, c := range map[string]struct {
		log    string
		happen func(*Record)
		want   bool
	}{
		"as recorded":                 {string(recorded), func(*Record) {}, false},
		"another message for plans":   {otherPlans, func(*Record) {}, true},
		"another form of plans":       {reworded("KillPod", "stop"), func(*Record) {}, true},
		"another way to name a pod":   {reworded(" pod=", " workload="), func(*Record) {}, true},
		"no log":                      {"", func(*Record) {}, true},
		"other words, and no actions": {"[info] hello\n", untried, true},
		"without a cluster":           {otherPlans, func(r *Record) { untried(r); r.Cluster = nil }, true},
		"on a full node": {otherPlans, func(r *Record) {
			untried(r)
			r.Cluster.Failed[apiproxy.NewPod] = apiproxy.Failure{Reason: "OutOfpods"}
		}, true},
		"slow to start": {info + `"Kubelet version" kubeletVersion="v1.34.3"`, untried, false},
		"slow to sync":  {info + `"Starting Kubelet Plugin Manager"`, untried, false},
	} {
		r := record(picky, plain, static)
		r.Log, r.End = &Log{}, Stopped
		for line := range strings.SplitSeq(c.log, "\n") {
			r.Log.Add(line)
		}
		c.happen(&r)
		if o, _ := Judge(r); o.NotUnderstood != c.want || c.want && (o.Pods != nil || o.Inconclusive != "") {
			t.Errorf("%s: %+v", name, o)
		}
	}
}

func TestKubeletThatWaitsForItsNode(t *testing.T) {
	r := record(plain)
	clear(r.Runtime.Run)
	r.Cluster.NoNode, r.Cluster.Reported, r.End = true, false, Stopped
	if o, pending := Judge(r); o.NewPodUntried || fates(o) != "unjudged" || !strings.Contains(o.Pods[0].Why, "waits for its Node") || pending == 0 {
		t.Errorf("%+v with %d pending", o, pending)
	}
	r.Cluster.PodsAsked = true
	if o, _ := Judge(r); !o.NewPodUntried {
		t.Errorf("once it has asked for its pods: %+v", o)
	}
}

// The layout is that of klog for a value of several lines. It is not a recording.
func TestLoggedConfigurationIsNoError(t *testing.T) {
	r := Record{End: Exited, Log: &Log{}}
	for _, line := range []string{info + `"Effective KubeletConfiguration" config=<`, "\tkind: KubeletConfiguration", "\tcgroupRoot: /", " >"} {
		r.Log.Add(line)
	}
	if o, _ := Judge(r); o.StartupError != "it exits without an error message" {
		t.Errorf("%+v", o)
	}
}
