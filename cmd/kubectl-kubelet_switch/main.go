// Command kubectl-kubelet_switch is the kubectl plugin: the command fleet of kubelet-switch, for any operating system.
package main

import (
	"os"

	"kubelet-switch/internal/fleetcli"
)

func main() { os.Exit(fleetcli.Main(os.Args[1:])) }
