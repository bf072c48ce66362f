package config

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

var lab = flag.String("record", "", "record again from the real kubelets in `DIR`/k8s/VERSION/bin")

const recordings = "../../../../../testdata/recorded"

var versions = strings.Fields("1.17.5 1.18.8 1.20.3 1.21.2 1.22.4 1.23.6 1.24.3 1.25.3 1.29.4 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3 1.35.6 1.36.3")

func TestMain(m *testing.M) {
	if os.Args[0] == sandbox.Name {
		fmt.Fprintln(os.Stderr, sandbox.Enter())
		os.Exit(1)
	}
	m.Run()
}

// node has args on line 2 of the sysconfig file, and config from line 3 of config.yaml on.
func node(t testing.TB, args, config string, more testtree.Files) launch.Launch {
	roots := testtree.New(t, testtree.Files{
		testtree.Sysconfig:  "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=" + args + "\n",
		paths.KubeletConfig: "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n" + config,
	})
	testtree.Write(t, roots, more)
	unit, err := launch.ReadUnit(roots, testtree.Loader, testtree.Sysconfig)
	testtree.Must(t, err)
	return launch.Resolve(roots, unit)
}

type runner func(context.Context, sandbox.Spec) (string, error)

func (run runner) stage() Stage {
	return Stage{Run: func(ctx context.Context, s sandbox.Spec, _ time.Duration) (string, error) { return run(ctx, s) }, Limit: time.Minute}
}

func rehearse(t testing.TB, run runner, k binaries.Kubelet, l launch.Launch) []Cause {
	return run.stage().Rehearse(t.Context(), k, l).Causes
}

// expect compares causes with lines of the form "severity id file:line words of the message".
func expect(t *testing.T, causes []Cause, want ...string) {
	t.Helper()
	var got []string
	for _, c := range causes {
		got = append(got, fmt.Sprintf("%s %s %s:%d %s", c.Severity, c.ID, filepath.Base(c.File), c.Line, c.Message))
	}
	if !slices.EqualFunc(got, want, func(got, want string) bool {
		g, w := strings.SplitN(got, " ", 4), strings.SplitN(want, " ", 4)
		return slices.Equal(g[:3], w[:3]) && strings.Contains(g[3], w[3]) && !strings.Contains(g[3], stopPort) && !strings.Contains(g[3], sandbox.Dir)
	}) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

type scenario struct {
	name, args, config string
	more               testtree.Files
	want               []string
}

// scenarios are model-labelled.
func scenarios(minor int) []scenario {
	var locked string
	for _, g := range []struct {
		since int
		name  string
	}{{17, "NodeLease"}, {23, "IPv6DualStack"}, {25, "EphemeralContainers"}, {29, "CPUManager"}, {33, "SidecarContainers"}} {
		if minor >= g.since {
			locked = g.name
		}
	}
	w := func(lines ...string) []string { return lines }
	all := []scenario{
		{name: "clean", args: "-v=2"},
		{name: "removed flags", args: "--allow-privileged=true --cadvisor-port 0 -v=2 --rkt-path=/x",
			want: w("error flag kubelet:2 no flag --allow-privileged", "error flag kubelet:2 no flag --cadvisor-port", "error flag kubelet:2 no flag --rkt-path")},
		{name: "missing value", args: "--node-ip", want: w("error flag kubelet:2 needs a value for --node-ip")},
		{name: "bad value", args: "--max-pods=lots", want: w(`error flag kubelet:2 "lots" of --max-pods`)},
		{name: "one dash", args: "-max-pods=50", want: w("error flag kubelet:2 no flag -max-pods")},
		{name: "pasted dash", args: "–max-pods=50", want: w("error flag kubelet:2 –max-pods=50")},
		{name: "removed gate in a flag", args: "--feature-gates=Accelerators=true", want: w("error feature-gate kubelet:2 no feature gate Accelerators", "warning flag kubelet:2 deprecated")},
		{name: "removed gate in the config", config: "featureGates:\n  Accelerators: true\n", want: w("error feature-gate config.yaml:4 no feature gate Accelerators")},
		{name: "locked gate", config: "featureGates:\n  " + locked + ": false\n", want: w("error feature-gate config.yaml:4 locked the feature gate " + locked + " to true")},
		{name: "forbidden label", args: "--node-labels=disk=ssd,node-role.kubernetes.io/worker=", want: w("error label kubelet:2 label node-role.kubernetes.io/worker")},
		{name: "wrong type", config: "maxPods: lots\n", want: w("error config config.yaml:3 field maxPods")},
		{name: "wrong nested type", config: "authentication:\n  webhook:\n    enabled: perhaps\n", want: w("error config config.yaml:5 field authentication.webhook.enabled")},
		{name: "numbers in a map of texts", config: "kubeReserved:\n  memory: 1Gi\n  cpu: 1\n  pid: 1000\n",
			want: w("error config config.yaml:5 field kubeReserved.cpu", "error config config.yaml:6 field kubeReserved.pid")},
		{name: "a number in a list of texts", config: "clusterDNS:\n- a\n- 5\n", want: w("error config config.yaml:5 field clusterDNS")},
		{name: "a comment", args: "-v=2 # two more words", want: w(`error flag kubelet:2 "#"`)},
		{name: "deprecated flags", args: "--max-pods=50 --port=1 --max-pods=51", want: w("warning flag kubelet:2 --max-pods and --port, but they are deprecated")},
		{name: "bad duration", config: "syncFrequency: soon\n", want: w("error config config.yaml:3 field syncFrequency")},
		{name: "not YAML", config: "maxPods: 5\n  podsPerCore: 1\n", want: w("error config config.yaml:4 can't load")},
		{name: "unknown field", config: "maxPod: 5\n", want: w("warning config config.yaml:3 field maxPod,")},
		{name: "deprecated flag", args: "--max-pods=50", want: w("warning flag kubelet:2 --max-pods, but it is deprecated")},
		{name: "validation", config: "imageGCHighThresholdPercent: 101\noomScoreAdj: 2000\n", want: w("error config config.yaml:3 101", "error config config.yaml:4 2000")},
		{name: "enforced without a cgroup", config: "enforceNodeAllocatable: [pods, kube-reserved]\n", want: w("error reserved config.yaml:3 kube-reserved")},
		{name: "several kinds", args: "--allow-privileged --node-labels=kubernetes.io/role=a", config: "oomScoreAdj: 2000\n",
			want: w("error flag kubelet:2 --allow-privileged", "error label kubelet:2 kubernetes.io/role", "error config config.yaml:3 2000")},
		{name: "not understood", args: "--version=raw", want: w("warning rehearsal .:0 not understood")},
	}
	if minor >= 20 {
		all = append(all,
			scenario{name: "JSON, clean", config: "logging: {format: json}\n"},
			scenario{name: "JSON, validation", config: "logging: {format: json}\noomScoreAdj: 2000\n", want: w("error config config.yaml:4 2000")})
	}
	if minor >= 35 {
		// OpenShift's patches make these builds accept an unknown gate and the label of a role.
		all = slices.DeleteFunc(all, func(s scenario) bool { return strings.HasPrefix(s.name, "removed gate") || s.name == "forbidden label" })
		all = append(all,
			scenario{name: "the flag that 1.35 removed", args: "--pod-infra-container-image=pause", want: w("error flag kubelet:2 no flag --pod-infra-container-image")},
			scenario{name: "graduated gate", config: "featureGates:\n  InPlacePodVerticalScaling: true\n", want: w("warning feature-gate config.yaml:4 gate InPlacePodVerticalScaling, but")},
			scenario{name: "JSON, graduated gate", config: "logging: {format: json}\nfeatureGates:\n  InPlacePodVerticalScaling: true\n", want: w("warning feature-gate config.yaml:5 gate InPlacePodVerticalScaling, but")})
	}
	if minor >= 30 {
		all = append(all, scenario{name: "drop-in", args: "--config-dir=/etc/kubelet.d", want: w("error config 10-pods.conf:3 maxPods"),
			more: testtree.Files{"/etc/kubelet.d/10-pods.conf": "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: lots\n"}})
	}
	return all
}

// heading identifies a run by the kubelet's arguments and files, so that a recording is replayed only for the same input.
func heading(s sandbox.Spec) string {
	sum := crc32.NewIEEE()
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		_, _ = sum.Write(append([]byte(name), s.Files[name]...))
	}
	return fmt.Sprintf("$ kubelet %s # files %08x\n", strings.Join(s.Args, " "), sum.Sum32())
}

var noise = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`(?ms)^goroutine \d+ .*`), ""},
	{regexp.MustCompile(`(?m)^Usage:\n(?:(?:[ \t].*|Flags:|Global Flags:|)\n)*`), ""},
	{regexp.MustCompile(`(?m)^.*\] FLAG: .*\n`), ""},
	{regexp.MustCompile(`(?m)^([IWEF])\d{4} [\d:.]+ +\d+ `), "${1}0101 00:00:00.000000       1 "},
	{regexp.MustCompile(`"ts":[\d.]+`), `"ts":0`},
	{regexp.MustCompile(`,"stacktrace":"(?:[^"\\]|\\.)*"`), ""},
	{regexp.MustCompile(`\n\n+`), "\n"},
}

func trim(output string) string {
	for _, n := range noise {
		output = n.pattern.ReplaceAllString(output, n.with)
	}
	return strings.TrimSpace(strings.ToValidUTF8(output, "?")) + "\n"
}

func TestRecordedKubelets(t *testing.T) {
	for _, release := range versions {
		t.Run(release, func(t *testing.T) {
			v, err := version.Parse(release)
			testtree.Must(t, err)
			k := binaries.Kubelet{Minor: v.Minor, Resolved: filepath.Join(*lab, "k8s", release, "bin/kubelet")}
			file := filepath.Join(recordings, release+".txt")
			// The lab has no 1.35 and 1.36. Their recordings are of builds from OpenShift's source tree.
			if _, err := os.Stat(k.Resolved); *lab != "" && (err == nil || v.Minor.Before(version.V1(35))) {
				record(t, k, file)
			}
			data, err := os.ReadFile(file)
			testtree.Must(t, err)
			replay := func(_ context.Context, s sandbox.Spec) (string, error) {
				_, rest, ok := strings.Cut(string(data), heading(s))
				if !ok {
					return "", fmt.Errorf("not recorded, see -record: %s", heading(s))
				}
				output, _, _ := strings.Cut(rest, "\n$ kubelet ")
				return output, nil
			}
			for _, s := range scenarios(v.Minor.Minor) {
				t.Run(s.name, func(t *testing.T) {
					expect(t, rehearse(t, replay, k, node(t, s.args, s.config, s.more)), s.want...)
				})
			}
		})
	}
}

// record checks the untrimmed output against the same expectations, so that trimming can't hide a fault.
func record(t *testing.T, k binaries.Kubelet, file string) {
	var text string
	outputs := map[string]string{}
	run := func(ctx context.Context, s sandbox.Spec) (string, error) {
		if _, done := outputs[heading(s)]; !done {
			output, err := sandbox.Run(ctx, s, time.Minute)
			testtree.Must(t, err)
			outputs[heading(s)] = output
			text += heading(s) + trim(output) + "\n"
		}
		return outputs[heading(s)], nil
	}
	for _, s := range scenarios(k.Minor.Minor) {
		t.Run("real "+s.name, func(t *testing.T) {
			expect(t, rehearse(t, run, k, node(t, s.args, s.config, s.more)), s.want...)
		})
	}
	testtree.Must(t, os.WriteFile(file, []byte(strings.TrimSuffix(text, "\n")), 0o644))
}
