//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// TestCIAdd needs no guest: the real kubelet runs only in the sandbox, and the kernel reads the images.
func TestCIAdd(t *testing.T) {
	n, dir, kubelet := node{t}, t.TempDir(), realKubelet("1.34.3")
	add := func(n node, code int, script string, args ...string) (output, root string) {
		n.Helper()
		root = n.TempDir()
		cmd := exec.Command("unshare", append([]string{"--mount", "bash", "-ec", script, product}, args...)...)
		cmd.Env = append(os.Environ(), "KUBELET_SWITCH_ROOT="+root)
		stdout, stderr, got := n.exit(cmd)
		if got != code {
			n.Fatalf("exit %d, want %d\n%s%s", got, code, stdout, stderr)
		}
		return stdout + stderr, root
	}
	for _, kind := range []string{"squashfs", "erofs"} {
		t.Run(kind, func(t *testing.T) {
			n := node{t}
			image := n.pack(kind, dir+"/"+kind+".raw", kubelet, "1.34.3")
			_, root := add(n, 0, `"$0" add "$1" --sha256 "$(sha256sum <"$1" | cut -c-64)"`, image)
			n.must(exec.Command("cmp", kubelet, root+stored+"/v1.34.3/kubelet"))
			n.must(exec.Command("truncate", "-s", "5M", image))
			out, root := add(n, 1, `"$0" add "$1"`, image)
			n.contains(out, "image", "nothing was added")
			n.equal("the store", n.must(exec.Command("ls", "-A", root+stored)), "")
		})
	}
	server := httptest.NewServer(http.FileServer(http.Dir(n.pack("mirror", dir, kubelet, "1.34.3"))))
	defer server.Close()
	t.Run("through a proxy", func(t *testing.T) {
		// Only the proxy can serve this host name. A file server works as the proxy, since it accepts a full URL as a path.
		add(node{t}, 0, `HTTP_PROXY=$1 NO_PROXY='' no_proxy='' "$0" add 1.34 --mirror http://mirror.invalid`, server.URL)
	})
	t.Run("a full disk", func(t *testing.T) {
		out, _ := add(node{t}, 0, `cd "$KUBELET_SWITCH_ROOT"; mkdir var; mount -t tmpfs -o size=8m tmpfs var
			if "$OLDPWD/$0" add 1.34 --mirror "$1"; then exit 1; fi; echo "left: $(find var -type f)."`, server.URL)
		node{t}.contains(out, "the disk of "+stored+" is full", "left: .")
	})
	t.Run("nowhere to run it", func(t *testing.T) {
		out, _ := add(node{t}, 1, `mount -t tmpfs -o noexec tmpfs "$KUBELET_SWITCH_ROOT"; "$0" add 1.34 --mirror "$1"`, server.URL)
		node{t}.contains(out, "mounted noexec", "make it a link")
	})
}

func TestBenchAdd(t *testing.T) {
	n, root := node{t}, t.TempDir()
	server := httptest.NewServer(http.FileServer(http.Dir(n.pack("mirror", t.TempDir(), realKubelet("1.34.3"), "1.34.3"))))
	defer server.Close()
	fresh := func(script string) func() *exec.Cmd {
		return func() *exec.Cmd {
			n.must(exec.Command("sh", "-c", `rm -rf "$0"/*; sync -f "$0"`, root))
			return exec.Command("sh", "-ec", script, product, root, server.URL)
		}
	}
	ours := fresh(`"$0" add 1.34 --root "$1" --mirror "$2"`)
	const curl = `cd "$1"; url=$2/release/$(curl -fsSL "$2/release/stable-1.34.txt")/bin/linux/amd64/kubelet
		curl -fsSLO "$url"; echo "$(curl -fsSL "$url.sha256")  kubelet" | sha256sum -c`
	compare(n, "add", 1.2, 15, ours, fresh(curl))
	fmt.Printf("BENCH peak memory of add, with the kubelet's --version: %.1f MB\n", peakMB(n, ours()))
	// That figure includes child processes. The peak of add itself is the last VmHWM that the kernel shows while it runs.
	peak := n.must(fresh(`"$0" add 1.34 --root "$1" --mirror "$2" 2>"$1/said" >&2 & while [ -e /proc/$!/exe ]; do grep VmHWM /proc/$!/status || true; done | tail -n 1; wait`)())
	var kilobytes float64
	if _, err := fmt.Sscanf(strings.TrimPrefix(peak, "VmHWM:"), "%f", &kilobytes); err != nil {
		t.Fatal(peak, err)
	}
	fmt.Printf("BENCH peak memory of add itself: %.1f MB, aim 40\n", kilobytes*1024/1e6)
}
