package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"
)

// runs holds a function that ends the current run of each component, since a power cut closes no connection.
var runs sync.Map

func serve(work, kubernetes string) {
	listener, err := net.Listen("tcp", beside+agentPort)
	must(err)
	for {
		conn, err := listener.Accept()
		must(err)
		go func() {
			defer func() { _ = conn.Close() }()
			var r request
			if json.NewDecoder(conn).Decode(&r) == nil && ports[r.Name] != nil {
				log.Println("start", r.Name, r.Version)
				log.Println("end", r.Name, r.run(conn, work, kubernetes))
			}
		}()
	}
}

func (r request) run(conn net.Conn, work, kubernetes string) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if earlier, ok := runs.Swap(r.Name, cancel); ok {
		earlier.(context.CancelFunc)()
	}
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		cancel()
	}()
	root := filepath.Join(work, r.Name)
	for file, data := range r.Files {
		must(os.MkdirAll(filepath.Dir(filepath.Join(root, file)), 0o700))
		must(os.WriteFile(filepath.Join(root, file), bytes.ReplaceAll(data, []byte(guest+":6443"), []byte(beside+":6443")), 0o600))
	}
	// A test makes a component slow to start by writing a duration to this file.
	text, _ := os.ReadFile(root + ".delay")
	delay, _ := time.ParseDuration(string(text))
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
	folder := r.Version
	if r.Name == "etcd" {
		folder = "tools"
	}
	output, err := os.OpenFile(root+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(err)
	defer output.Close()
	cmd := exec.CommandContext(ctx, filepath.Join(kubernetes, folder, "bin", r.Name), r.arguments(root)...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = output, io.MultiWriter(output, errorsOnly{conn}), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	return cmd.Run()
}

// arguments moves the pod's paths under root, and its listeners to the address beside the guest, or for etcd to every address.
func (r request) arguments(root string) (args []string) {
	moved := strings.NewReplacer("/etc/kubernetes", root+"/etc/kubernetes", "/var/lib/etcd", root+"/data", "--bind-address=127.0.0.1", "--bind-address="+beside)
	listens := regexp.MustCompile(`^(--listen-\w+-urls=https?://)[\d.]+(:\d+).*`)
	if r.Name == "kube-apiserver" {
		args = []string{"--bind-address=" + beside}
	}
	for _, arg := range r.Args {
		args = append(args, listens.ReplaceAllString(moved.Replace(arg), "${1}0.0.0.0$2"))
	}
	if r.Name == "kube-controller-manager" {
		args = append(args, "--flex-volume-plugin-dir="+root+"/flex")
	}
	return args
}

// errorsOnly passes errors on to the pod's log. The emulated guest would be slowed by all the rest.
type errorsOnly struct{ net.Conn }

func (w errorsOnly) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		if line[0] == 'E' || line[0] == 'F' {
			_ = w.SetWriteDeadline(time.Now().Add(time.Second))
			_, _ = w.Conn.Write(line) // the pod may be gone
		}
	}
	return len(data), nil
}
