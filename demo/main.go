// Command demo shows how to fix an outdated KUBELET_VER, on a temporary tree. It runs the real kubelet-switch given
// as its argument; the kubelets, the mirror and the API server are stand-ins.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"kubelet-switch/internal/standin"
)

var story = []struct {
	comment, command string
	exit             int
}{
	{"Put the loader in place of openSUSE's shell script.", "kubelet-switch install", 0},
	{"An update has brought newer kubelets, but the node still runs the old one.", "kubelet --version", 0},
	{"See what is installed, and what the cluster allows.", "kubelet-switch list", 0},
	{"A tree has no running kubelet, so status knows only the files and the API server.", "kubelet-switch status", 0},
	{"A kubelet newer than the API server is refused.", "kubelet-switch use 1.20", 3},
	{"1.19 passes. On a real node this also restarts it, verifies it, and undoes a failure.", "kubelet-switch use 1.19", 0},
	{"The loader now runs 1.19.", "kubelet --version", 0},
	{"A newer patch is out, and no package has it. add downloads it into the store, and checks it.", "kubelet-switch add 1.19", 0},
	{"The two patches stand side by side.", "kubelet-switch list", 0},
	{"A minor means its newest patch.", "kubelet-switch use 1.19", 0},
	{"A switch can be rolled back.", "kubelet-switch rollback", 0},
	{"Each attempt is on record.", "kubelet-switch history", 0},
}

func main() {
	if err := play(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func play(args []string) (err error) {
	if len(args) != 1 {
		return errors.New("run: make demo")
	}
	root, err := os.MkdirTemp("", "kubelet-switch-demo")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	server, err := standin.Join(root, "v1.19.4")
	if err != nil {
		return err
	}
	defer server.Close()
	if err := standin.Kubelets(root, "v1.18.8", "v1.19.4", "v1.20.3"); err != nil {
		return err
	}
	mirror, err := standin.Mirror(filepath.Join(root, "mirror"), "v1.19.16")
	if err != nil {
		return err
	}
	defer mirror.Close()
	fmt.Printf("The node is the tree under %s. Its kubelets (1.18, 1.19, 1.20) are stand-in\n", root)
	fmt.Println("scripts, and its API server (v1.19.4) and mirror are stand-ins on loopback.")
	programs := map[string]string{"kubelet-switch": args[0], "kubelet": filepath.Join(root, "usr/bin/kubelet")}
	for _, step := range story {
		fmt.Printf("\n# %s\n$ %s\n", step.comment, step.command)
		words := strings.Fields(step.command)
		cmd := exec.Command(programs[words[0]], words[1:]...)
		cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stdout, append(os.Environ(), "KUBELET_SWITCH_ROOT="+root, "KUBELET_SWITCH_MIRROR="+mirror.URL)
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != step.exit {
			return errors.Join(fmt.Errorf("%s did not exit with %d", step.command, step.exit), err)
		}
	}
	return nil
}
