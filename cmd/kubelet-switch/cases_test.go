package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"kubelet-switch/internal/console"
	"kubelet-switch/internal/standin"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t testing.TB, file string) string {
	t.Helper()
	data, err := os.ReadFile(file)
	must(t, err)
	return string(data)
}

// runOn runs the real main on a tree, as kubelet or as kubelet-switch.
func runOn(root string, args ...string) (output string, code int) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = []string{"KUBELET_SWITCH_ROOT=" + root}
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func TestSysconfigCasesThroughMain(t *testing.T) {
	var table struct {
		Cases []struct {
			Name, File, Selected string
			Line                 int
			After                *string
		}
	}
	must(t, json.Unmarshal([]byte(read(t, "../../testdata/cases/sysconfig.json")), &table))
	if len(table.Cases) == 0 {
		t.Fatal("the table is empty")
	}
	for _, c := range table.Cases {
		t.Run(c.Name, func(t *testing.T) {
			root := t.TempDir()
			file := filepath.Join(root, "etc/sysconfig/kubelet")
			must(t, standin.Kubelets(root, "v1.32.3", "v1.33.4", "v1.34.3"))
			must(t, os.WriteFile(file, []byte(c.File), 0o644))

			want, wantCode := "Kubernetes v"+c.Selected+".", console.ExitOK
			if c.Selected == "" {
				want, wantCode = strings.Replace(fmt.Sprintf("kubelet: /etc/sysconfig/kubelet:%d: ", c.Line), ":0:", ":", 1), console.ExitCantRun
			}
			if out, code := runOn(root, "kubelet", "--version"); code != wantCode || !strings.HasPrefix(out, want) {
				t.Errorf("the loader exits %d with %q, want %d with %q", code, out, wantCode, want)
			}

			after, want, wantCode := c.File, "error[sysconfig]", console.ExitRefused
			if c.After != nil {
				after, want, wantCode = *c.After, "Selected kubelet 1.34", console.ExitOK
			}
			if out, code := runOn(root, "kubelet-switch", "use", "1.34"); code != wantCode || !strings.Contains(out, want) || read(t, file) != after {
				t.Errorf("use exits %d and leaves %q, want %d and %q\n%s", code, read(t, file), wantCode, after, out)
			}
		})
	}
}

func TestSkewCasesThroughMain(t *testing.T) {
	_, rows, _ := strings.Cut(strings.TrimSpace(read(t, "../../testdata/cases/skew.tsv")), "\n")
	for row := range strings.SplitSeq(rows, "\n") {
		fields, root := strings.Fields(row), t.TempDir()
		must(t, standin.Kubelets(root, "v"+fields[0]+".0"))
		want, wantCode := "is "+strings.ReplaceAll(fields[2], "-", " "), console.ExitRefused
		if fields[2] == "ok" {
			want, wantCode = "passes the checks", console.ExitOK
		}
		if out, code := runOn(root, "kubelet-switch", "check", fields[0], "--api-version", fields[1]); code != wantCode || !strings.Contains(out, want) {
			t.Errorf("%s: exit %d\n%s", row, code, out)
		}
	}
}

// If two switches ran at once, both would start from the same kubelet, and the history would not be a chain.
func TestTwentyAtOnce(t *testing.T) {
	root := t.TempDir()
	must(t, standin.Kubelets(root, "v1.32.3", "v1.33.4", "v1.34.3"))
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			out, code := runOn(root, "kubelet-switch", "use", []string{"1.33", "1.34"}[i%2])
			if code != console.ExitOK && (code != console.ExitCantRun || !strings.Contains(out, "another switch")) {
				t.Errorf("exit %d\n%s", code, out)
			}
		})
	}
	wg.Wait()
	var past struct{ History []struct{ From, To string } }
	out, _ := runOn(root, "kubelet-switch", "history", "-o", "json")
	must(t, json.Unmarshal([]byte(out), &past))
	on := "1.32"
	for _, e := range past.History {
		if e.From != on {
			t.Fatal("the history is no chain: ", out)
		}
		on = e.To
	}
	if file := read(t, root+"/etc/sysconfig/kubelet"); on == "1.32" || file != "KUBELET_VER="+on+"\nKUBELET_EXTRA_ARGS=\"-v=2\"\n" {
		t.Fatalf("the history ends on %s, and the file is %q", on, file)
	}
}
