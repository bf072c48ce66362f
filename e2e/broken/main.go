// Command broken is a stand-in for a kubelet that passes every check and then exits, which no real one does on
// demand. It takes its version from its file name. As kubelet1.31 it first answers healthz for a few seconds. In a
// full rehearsal it executes a real kubelet instead.
package main

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// version is set by the linker, for a binary whose file name has no version.
var version string

func main() {
	self, _ := os.Executable()
	minor := strings.TrimPrefix(filepath.Base(self), "kubelet")
	fail := func(cause string) {
		fmt.Fprintf(os.Stderr, "E0101 00:00:00.000000       1 run.go:72] \"command failed\" err=%q\n", cause)
		os.Exit(1)
	}
	switch {
	case slices.Contains(os.Args, "--version"):
		fmt.Println("Kubernetes", cmp.Or(version, "v"+minor+".99"))
	case slices.Contains(os.Args, "--healthz-port=70000"):
		fail("invalid configuration: healthzPort (--healthz-port) 70000 must be between 1 and 65535, inclusive")
	case os.Getuid() != 0:
		for _, real := range []string{"1.33", "1.34"} {
			if real != minor {
				_ = syscall.Exec("/usr/bin/kubelet"+real, os.Args, os.Environ()) // if this fails, try the next one
			}
		}
		fail("the stand-in finds no real kubelet")
	case minor == "1.31":
		time.AfterFunc(4*time.Second, func() { fail("the stand-in dies after it has answered healthz") })
		fail(fmt.Sprint(http.ListenAndServe("127.0.0.1:10248", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))))
	default:
		fail("the stand-in dies on start")
	}
}
