package config

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

const stopped = "Error: invalid configuration: healthzPort (--healthz-port) 70000 must be between 1 and 65535, inclusive\n"

func says(output string, err error) runner {
	return func(context.Context, sandbox.Spec) (string, error) { return output, err }
}

// standIn returns a shell script that acts as a kubelet.
func standIn(t *testing.T, script string) binaries.Kubelet {
	return binaries.Stat(testtree.New(t, testtree.Files{"/usr/bin/kubelet1.34": "#!/bin/sh\n" + script}), version.V1(34), "/usr/bin/kubelet1.34")
}

func TestWhatIsNotUnderstoodIsNeverAPass(t *testing.T) {
	for _, run := range []runner{
		says("", nil), says("Kubernetes v1.34.3\n", nil), says("I0101 00:00:00.000000 1 a.go:1] something new\n", nil), says("usage: unknown flag: --x\n", nil), says(stopped, context.DeadlineExceeded),
	} {
		expect(t, rehearse(t, run, binaries.Kubelet{}, node(t, "", "", nil)), "warning rehearsal .:0 ")
	}
}

func TestComplaintWithNoPlaceEndsTheRuns(t *testing.T) {
	expect(t, rehearse(t, says("Error: unknown flag: --x\n", nil), binaries.Kubelet{}, node(t, "", "", nil)), "error flag .:0 --x")
}

func TestNoArgumentUndoesTheStop(t *testing.T) {
	for _, args := range []string{"--node-ip", "--healthz-port=10248", "--healthz_port 0"} {
		run := func(_ context.Context, s sandbox.Spec) (string, error) {
			if line := strings.Join(s.Args, " "); s.Args[0] != "--healthz-port="+stopPort || strings.Count(line, "healthz") != strings.Count(line, stopPort) {
				t.Errorf("%s: run with %s", args, line)
			}
			return stopped, nil
		}
		expect(t, rehearse(t, run, binaries.Kubelet{}, node(t, args, "", nil)))
	}
}

func TestOwnHealthzPortIsChecked(t *testing.T) {
	expect(t, rehearse(t, says(stopped, nil), binaries.Kubelet{}, node(t, "--healthz-port=x", "", nil)), `error flag kubelet:2 "x"`)
	expect(t, rehearse(t, says(stopped, nil), binaries.Kubelet{}, node(t, "", "healthzPort: 65536\n", nil)), "error config config.yaml:3 65536")
}

func TestWithoutASandboxOnlyVersionIsRun(t *testing.T) {
	k := standIn(t, `[ "$1" = --version ] && shift || echo "Error: unknown flag: --started"
case "$*" in
*--version*) echo "Error: unknown flag: --started" ;;
*--gone*) echo "Error: unknown flag: --gone"; exit 1 ;;
*) echo Kubernetes v1.34.3 ;;
esac`)
	causes := rehearse(t, says("", fmt.Errorf("%w: stand-in", sandbox.ErrUnavailable)), k, node(t, "--gone --version=false", "", nil))
	expect(t, causes, "warning rehearsal .:0 only the names and syntax", "error flag kubelet:2 --gone")
	if !slices.ContainsFunc(causes, func(c Cause) bool { return c.Kind == UnknownFlag && c.Name == "gone" }) {
		t.Errorf("causes: %+v", causes)
	}
}

func TestADeathIsAnErrorInItsOwnWords(t *testing.T) {
	const at = "0101 00:00:00.000000       1 a.go:1] "
	for output, words := range map[string]string{
		"panic: runtime error: nil map\n\ngoroutine 1 [running]:\nmain.main()\n": "runtime error: nil map",
		stopped + "panic: after the stop\n":                                      "after the stop",
		"fatal error: out of memory\n\ngoroutine 1:\n":                           "out of memory",
		"SIGILL: illegal instruction\nPC=0x1\n":                                  "illegal instruction",
		"Error: something new\n":                                                 "something new",
		"F" + at + "something new\n":                                             "something new",
		"E" + at + `"Failed to begin" err="something new"`:                       "Failed to begin: something new",
	} {
		expect(t, rehearse(t, says(output, nil), binaries.Kubelet{}, node(t, "", "", nil)), "error start .:0 "+words)
	}
}

func TestTheLimitIsTheCallers(t *testing.T) {
	unavailable := says("", sandbox.ErrUnavailable).stage().Run
	o := Stage{Run: unavailable, Limit: time.Millisecond}.Rehearse(t.Context(), standIn(t, "sleep 60"), node(t, "", "", nil))
	expect(t, o.Causes, "warning rehearsal .:0 only the names", "warning rehearsal .:0 in 1ms")
}

func TestGateWarningsInEveryWording(t *testing.T) {
	const at, future = "0101 00:00:00.000000       1 a.go:1] ", "It will be removed in a future release."
	output := "W" + at + "Setting GA feature gate A=true. " + future + "\n" +
		"I" + at + `"Warning: setting GA feature gate. ` + future + `" featureGate="B" value=true` + "\n" +
		`{"msg":"Warning: setting deprecated feature gate. ` + future + `","v":0,"featureGate":"C","value":true}` + "\n" + stopped
	l := node(t, "", "featureGates:\n  A: true\n  B: true\n  C: true\n  D: true\n", nil)
	expect(t, rehearse(t, says(output, nil), binaries.Kubelet{}, l), "warning feature-gate config.yaml:4 gates A, B and C, but")
}

func TestGateDefaults(t *testing.T) {
	var run runner = func(_ context.Context, s sandbox.Spec) (string, error) {
		switch s.Args[len(s.Args)-1] {
		case "--help":
			return "  --feature-gates mapStringBool  Options are:\n   A=true|false (BETA - default=true)\n   kube:B=true|false (ALPHA - default=false)\n", nil
		case "--feature-gates=On=false":
			return "Error: cannot set feature gate On to false, feature is locked to true\n", nil
		case "--feature-gates=Off=true":
			return "Error: cannot set feature gate Off to true, feature is locked to false\n", nil
		}
		return stopped, nil
	}
	ask := run.stage().GateDefaults(t.Context(), binaries.Kubelet{})
	for name, want := range map[string]string{"A": "true true", "B": "false true", "On": "true true", "Off": "false true", "Hidden": "false false"} {
		if got := fmt.Sprint(ask(name)); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestThisMachineSaysNothingAboutATree(t *testing.T) {
	const stop = "invalid configuration: healthzPort (--healthz-port) 70000 must be between 1 and 65535, inclusive"
	for _, ofThisMachine := range []string{
		"kubelet is configured to not run on a host using cgroup v1. cgroup v1 support is in maintenance mode",
		"invalid configuration: singleProcessOOMKill must not be explicitly set to false when using cgroup v1",
	} {
		run := func(context.Context, sandbox.Spec, time.Duration) (string, error) {
			return "Error: [" + stop + ", invalid configuration: maxPods must not be negative, " + ofThisMachine + "]\n", nil
		}
		for otherMachine, want := range map[bool]string{true: "maxPods must not be negative", false: "cgroup v1"} {
			causes := Stage{Run: run, OtherMachine: otherMachine}.Rehearse(t.Context(), binaries.Kubelet{}, node(t, "", "", nil)).Causes
			if said := fmt.Sprintf("%#v", causes); !strings.Contains(said, want) || otherMachine && strings.Contains(said, "cgroup") {
				t.Errorf("a tree: %t, the causes: %s", otherMachine, said)
			}
		}
	}
}

func TestDeniedSandboxIsSaidOnceAndBlamesNothing(t *testing.T) {
	denied := says("", fmt.Errorf("%w: %w", sandbox.ErrUnavailable, fs.ErrPermission))
	unreadable := says("Error: failed to load kubelet config file, path: "+configCopy+", error: open "+configCopy+": permission denied\n", nil)
	works, forbidden := standIn(t, "echo Kubernetes v1.34.3"), standIn(t, "")
	testtree.Must(t, os.Chmod(forbidden.Resolved, 0o600))
	for _, c := range []struct {
		run  runner
		k    binaries.Kubelet
		want string
	}{{denied, works, "checked only the names"}, {unreadable, works, "checked only the names"}, {denied, forbidden, "was not rehearsed"}} {
		o := c.run.stage().Rehearse(t.Context(), c.k, node(t, "", "", nil))
		expect(t, o.Causes, "warning rehearsal .:0 permission denied; so kubelet 1.34 "+c.want)
		if o.Denied == nil || *o.Denied != o.Causes[0].Finding {
			t.Errorf("%+v", o.Denied)
		}
	}
}
