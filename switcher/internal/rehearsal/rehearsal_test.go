package rehearsal

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/sandbox"
	"kubelet-switch/switcher/internal/testtree"
)

const stopped = "Error: invalid configuration: healthzPort (--healthz-port) 70000 must be between 1 and 65535, inclusive\n"

func says(output string, err error) Runner {
	return func(context.Context, sandbox.Spec) (string, error) { return output, err }
}

// standIn is a shell script in a kubelet's place.
func standIn(t *testing.T, script string) inventory.Kubelet {
	return inventory.Stat(testtree.New(t, testtree.Files{"/usr/bin/kubelet1.34": "#!/bin/sh\n" + script}), kubever.V1(34), "/usr/bin/kubelet1.34")
}

func TestWhatIsNotUnderstoodIsNeverAPass(t *testing.T) {
	for _, run := range []Runner{
		says("", nil), says("Kubernetes v1.34.3\n", nil), says("Error: something new\n", nil), says("usage: unknown flag: --x\n", nil), says(stopped, context.DeadlineExceeded),
	} {
		expect(t, Rehearse(t.Context(), run, inventory.Kubelet{}, node(t, "", "", nil)), "warning rehearsal .:0 ")
	}
}

func TestComplaintWithNoPlaceEndsTheRuns(t *testing.T) {
	expect(t, Rehearse(t.Context(), says("Error: unknown flag: --x\n", nil), inventory.Kubelet{}, node(t, "", "", nil)), "error flag .:0 --x")
}

func TestNoArgumentUndoesTheStop(t *testing.T) {
	for _, args := range []string{"--node-ip", "--healthz-port=10248", "--healthz_port 0"} {
		run := func(_ context.Context, s sandbox.Spec) (string, error) {
			if line := strings.Join(s.Args, " "); s.Args[0] != "--healthz-port="+stopPort || strings.Count(line, "healthz") != strings.Count(line, stopPort) {
				t.Errorf("%s: run with %s", args, line)
			}
			return stopped, nil
		}
		expect(t, Rehearse(t.Context(), run, inventory.Kubelet{}, node(t, args, "", nil)))
	}
}

func TestOwnHealthzPortIsChecked(t *testing.T) {
	expect(t, Rehearse(t.Context(), says(stopped, nil), inventory.Kubelet{}, node(t, "--healthz-port=x", "", nil)), `error flag kubelet:2 "x"`)
	expect(t, Rehearse(t.Context(), says(stopped, nil), inventory.Kubelet{}, node(t, "", "healthzPort: 65536\n", nil)), "error config config.yaml:3 65536")
}

func TestWithoutASandboxOnlyVersionIsRun(t *testing.T) {
	k := standIn(t, `[ "$1" = --version ] && shift || echo "Error: unknown flag: --started"
case "$*" in
*--version*) echo "Error: unknown flag: --started" ;;
*--gone*) echo "Error: unknown flag: --gone"; exit 1 ;;
*) echo Kubernetes v1.34.3 ;;
esac`)
	causes := Rehearse(t.Context(), says("", fmt.Errorf("%w: stand-in", sandbox.ErrUnavailable)), k, node(t, "--gone --version=false", "", nil))
	expect(t, causes, "warning rehearsal .:0 only the names and syntax", "error flag kubelet:2 --gone")
	if !slices.ContainsFunc(causes, func(c Cause) bool { return c.Kind == UnknownFlag && c.Name == "gone" }) {
		t.Errorf("causes: %+v", causes)
	}
}

func TestGateDefaults(t *testing.T) {
	k := standIn(t, `printf '  --feature-gates mapStringBool  Options are:\n   A=true|false (BETA - default=true)\n   kube:B=true|false (ALPHA - default=false)\n'`)
	if got := GateDefaults(t.Context(), k); !maps.Equal(got, map[string]bool{"A": true, "B": false}) {
		t.Errorf("got %v", got)
	}
}
