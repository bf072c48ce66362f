// Command kubelet-switch switches a node's kubelet safely. Called as kubelet, it runs the selected one.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"kubelet-switch/switcher"
)

// version is the release. The Makefile reads it from here, and a test checks that the RPM spec and the Plans match it.
const version = "0.1.0"

// The exit codes are a contract with scripts.
const (
	exitOK          = 0
	exitCantRun     = 1
	exitUsage       = 2
	exitRefused     = 3
	exitUndone      = 4
	exitNeedsRepair = 5
	exitNoBinary    = 127
)

func main() { os.Exit(dispatch(os.Args)) }

func dispatch(args []string) int {
	if len(args) > 0 && filepath.Base(args[0]) == "kubelet" {
		return load(args[1:])
	}
	if err := switcher.Reenter(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return exitCantRun
	}
	if len(args) > 0 && filepath.Base(args[0]) == pluginName {
		return run(asPlugin(args[1:]))
	}
	return run(args[min(1, len(args)):])
}

// load replaces this process with the selected kubelet. It returns only on failure.
func load(args []string) int {
	failure := switcher.Load(os.Getenv(switcher.SettingsPrefix+"ROOT"), args)
	fmt.Fprintf(os.Stderr, "kubelet: %s\n  installed: %s\n  hint: %s\n", switcher.Printable(failure.Cause), failure.Installed, failure.Remedy)
	if failure.Missing {
		return exitNoBinary
	}
	return exitCantRun
}
