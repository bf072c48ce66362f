// Command kubelet-switch switches a node's kubelet safely. Called as kubelet, it runs the selected one.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"kubelet-switch/internal/console"
	"kubelet-switch/internal/fleetcli"
	"kubelet-switch/switcher"
)

// exitNoBinary is what a shell returns for a missing program.
const exitNoBinary = 127

func main() { os.Exit(dispatch(os.Args)) }

func dispatch(args []string) int {
	if len(args) > 0 && filepath.Base(args[0]) == "kubelet" {
		return load(args[1:])
	}
	if err := switcher.Reenter(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return console.ExitCantRun
	}
	if len(args) > 0 && filepath.Base(args[0]) == fleetcli.Plugin {
		return fleetcli.Main(args[1:])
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
	return console.ExitCantRun
}
