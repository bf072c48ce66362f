package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"kubelet-switch/internal/fleetcli"
	"kubelet-switch/internal/standin"
	"kubelet-switch/switcher"
)

func TestMain(m *testing.M) {
	// The sandbox starts this binary again, under a name of its own.
	if err := switcher.Reenter(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	testscript.Main(m, map[string]func(){"kubelet-switch": main, "kubelet": main, fleetcli.Plugin: main})
}

// TestScripts runs the real main on a tree, which is the script's working folder. The kubelets and the
// API server are stand-ins: e2e has the real ones.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "../../testdata/scripts",
		Setup: func(env *testscript.Env) error {
			env.Setenv("KUBELET_SWITCH_ROOT", env.WorkDir)
			env.Setenv("KUBELET_SWITCH_MIRROR", "http://127.0.0.1:1") // no script may reach the real one
			return nil
		},
		Condition: func(name string) (bool, error) {
			if name != "sandbox" {
				return false, fmt.Errorf("there is no condition %q", name)
			}
			return exec.Command("unshare", "--map-root-user", "--mount", "--net", "true").Run() == nil, nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"kubelets": func(ts *testscript.TestScript, _ bool, versions []string) {
				ts.Check(standin.Kubelets(ts.MkAbs("."), versions...))
			},
			"put": func(ts *testscript.TestScript, _ bool, args []string) { // FILE VERSION
				ts.Check(standin.Kubelet(ts.MkAbs("."), args[0], args[1]))
			},
			"mirror": mirror, "join": join, "cluster": cluster, "exits": exits, "json": jsonHas,
		},
	})
}

// join VERSION starts an API server. With a second argument, the server is down.
func join(ts *testscript.TestScript, _ bool, args []string) {
	server, err := standin.Join(ts.MkAbs("."), args[0])
	ts.Defer(server.Close)
	if ts.Check(err); len(args) > 1 {
		server.Close()
	}
}

// mirror VERSION... serves those versions from the folder mirror, at $MIRROR.
func mirror(ts *testscript.TestScript, _ bool, versions []string) {
	server, err := standin.Mirror(ts.MkAbs("mirror"), versions...)
	ts.Defer(server.Close)
	ts.Check(err)
	ts.Setenv("MIRROR", server.URL)
	ts.Setenv("KUBELET_SWITCH_MIRROR", server.URL)
	ts.Setenv("ARCH", runtime.GOARCH)
}

// exits CODE PROGRAM ARGS... is exec with an exact exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	if ts.Check(err); strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit %d, want %s", code, args[0])
	}
}

// json PATH=VALUE... checks values in stdout, which must be one JSON document. Strings are given without quotes.
func jsonHas(ts *testscript.TestScript, _ bool, args []string) {
	for _, arg := range args {
		path, want, _ := strings.Cut(arg, "=")
		value := json.RawMessage(ts.ReadFile("stdout"))
		for key := range strings.SplitSeq(path, ".") {
			var items []json.RawMessage
			var fields map[string]json.RawMessage
			if i, err := strconv.Atoi(key); err == nil && json.Unmarshal(value, &items) == nil && i < len(items) {
				value = items[i]
			} else if ts.Check(json.Unmarshal(value, &fields)); fields[key] != nil {
				value = fields[key]
			} else {
				ts.Fatalf("%s is missing", path)
			}
		}
		if got := strings.Trim(string(value), `"`); got != want {
			ts.Fatalf("%s is %s, want %s", path, got, want)
		}
	}
}
