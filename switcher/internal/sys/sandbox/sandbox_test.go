package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestMain(m *testing.M) {
	switch {
	case os.Args[0] == Name:
		fmt.Fprintln(os.Stderr, Enter())
		os.Exit(1)
	case len(os.Args) == 4 && os.Args[1] == "dial":
		_, err := net.Dial(os.Args[2], os.Args[3])
		fmt.Println("dialled:", err)
	default:
		m.Run()
	}
}

func shell(script string) Spec {
	return Spec{Program: "/bin/sh", Args: []string{"-c", script}, Env: []string{child.SystemPath}, Files: map[string][]byte{Dir + "/a/b": []byte("given\n")}}
}

// run calls Run, and skips the test if Run correctly reports that namespaces are not allowed here.
func run(t *testing.T, spec Spec, limit time.Duration) (string, error) {
	out, err := Run(t.Context(), spec, limit)
	if errors.Is(err, ErrUnavailable) {
		if out != "" || exec.Command("unshare", "-rmnpiuf", "mount", "-t", "tmpfs", "tmpfs", "/run").Run() == nil {
			t.Fatalf("unshare can make one, or the program ran: %q, %v", out, err)
		}
		t.Skip(err)
	}
	return out, err
}

func TestProgramSeesItsFilesAndNoPrivilege(t *testing.T) {
	out, err := run(t, shell("cat "+Dir+"/a/b; ls /dev; grep CapEff /proc/self/status; exit 3"), time.Minute)
	if want := "given\nnull\nstderr\nstdout\nurandom\nzero\nCapEff:\t0000000000000000\n"; err != nil || out != want {
		t.Errorf("%q, %v", out, err)
	}
}

func TestProgramCannotWrite(t *testing.T) {
	roots := testtree.New(t, testtree.Files{"/f": "old"})
	out, err := run(t, shell("cd "+roots.Data+" && cat f; echo new >f; mkdir d; rm f"), time.Minute)
	if err != nil || !strings.HasPrefix(out, "old") || testtree.Read(t, roots, "/f") != "old" || roots.Exists("/d") {
		t.Errorf("%q, %v", out, err)
	}
}

func TestProgramCannotConnect(t *testing.T) {
	self, err := os.Executable()
	testtree.Must(t, err)
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": filepath.Join(t.TempDir(), "s")} {
		listener, err := net.Listen(network, address)
		testtree.Must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		if out, err := run(t, Spec{Program: self, Args: []string{"dial", network, listener.Addr().String()}}, time.Minute); err != nil || !strings.Contains(out, "connect: operation not permitted") {
			t.Errorf("%s: %q, %v", network, out, err)
		}
	}
}

func TestNoProcessIsLeft(t *testing.T) {
	mark := fmt.Sprint("600.", os.Getpid())
	for script, want := range map[string]error{"sleep 0.1": nil, "wait": context.DeadlineExceeded} {
		limit := map[bool]time.Duration{true: time.Minute, false: 500 * time.Millisecond}[want == nil]
		if out, err := run(t, shell("setsid sleep "+mark+" & "+script), limit); !errors.Is(err, want) || out != "" {
			t.Errorf("%s: %q, %v", script, out, err)
		}
		commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, file := range commands {
			if command, _ := os.ReadFile(file); string(command) == "sleep\x00"+mark+"\x00" {
				t.Errorf("%s: %s is left", script, file)
			}
		}
	}
}

func TestProgramThatWasNotStartedIsUnavailable(t *testing.T) {
	if out, err := Run(t.Context(), Spec{Program: t.TempDir() + "/none"}, time.Minute); !errors.Is(err, ErrUnavailable) || out != "" {
		t.Errorf("%q, %v", out, err)
	}
}

func TestProgramThatMayNotBeExecutedIsDenied(t *testing.T) {
	program := filepath.Join(t.TempDir(), "kubelet")
	testtree.Must(t, os.WriteFile(program, []byte("#!/bin/sh\n"), 0o600))
	out, err := Run(t.Context(), Spec{Program: program}, time.Minute)
	if !errors.Is(err, ErrUnavailable) || !errors.Is(err, fs.ErrPermission) || out != "" {
		t.Fatalf("%q, %v", out, err)
	}
	_, said, _ := strings.Cut(err.Error(), ": ")
	if out, err := run(t, shell("cat; echo '"+Name+": "+said+"'; exit 1"), time.Minute); err != nil || out != Name+": "+said+"\n" {
		t.Errorf("a program that says the same: %q, %v", out, err)
	}
}

func TestContainerSeesOnlyItsVolumes(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.WriteFile(dir+"/given", []byte("given\n"), 0o600), os.Symlink(dir, dir+"/link")); err != nil {
		t.Fatal(err)
	}
	spec := shell(`read text </ro/given; echo $text; echo more >>/rw/given; read text </made/file; echo $text
		for file in /etc/passwd /rw/link/given; do [ ! -e $file ] || echo sees $file; done; echo x >/ro/given`)
	spec.Container = &Container{Volumes: []Volume{{dir, "/ro", false}, {dir, "/rw", true}}, Files: map[string][]byte{"/made/file": []byte("made\n")}}
	out, err := Run(t.Context(), spec, time.Minute)
	if errors.Is(err, ErrUnavailable) && os.Geteuid() != 0 {
		t.Skip(err)
	}
	after, _ := os.ReadFile(dir + "/given")
	if !strings.HasPrefix(out, "given\nmade\n") || strings.Contains(out, "sees") || strings.Count(out, "Read-only") != 1 || string(after) != "given\n" {
		t.Errorf("%q, %v; the file has %q", out, err, after)
	}
}
