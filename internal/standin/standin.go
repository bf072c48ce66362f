// Package standin makes a node's tree with stand-in kubelets, and a stand-in API server and mirror on loopback,
// for the demo and for tests that need no real node. The product never imports it.
package standin

import (
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
)

// kubelet is a script that responds like a real kubelet to --version and in a config rehearsal, and never starts.
const kubelet = `#!/bin/sh
# A stand-in for kubelet %[1]s.
fail() { echo "E0101 00:00:00.000000       1 run.go:72] \"command failed\" err=\"$1\"" >&2; exit 1; }
for arg; do
  case $arg in
    --container-runtime=*) [ %[2]s -lt 27 ] || fail "failed to parse kubelet flag: unknown flag: --container-runtime" ;;
  esac
done
case " $* " in
  *" --version "*) echo "Kubernetes %[1]s" ;;
  *" --healthz-port=70000 "*) fail "invalid configuration: healthzPort (--healthz-port) 70000 must be between 1 and 65535, inclusive" ;;
  *) printf 'stand-in %[1]s, process %%s:' $$; printf ' [%%s]' "$@"; echo ;;
esac
`

// shellLoader is what openSUSE has as /usr/bin/kubelet.
const shellLoader = `#!/bin/sh
. "$KUBELET_SWITCH_ROOT/etc/sysconfig/kubelet"
"$KUBELET_SWITCH_ROOT/usr/bin/kubelet$KUBELET_VER" "$@"
`

func write(root, file, text string) error {
	path, mode := filepath.Join(root, file), os.FileMode(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), mode))
}

func script(version string) string {
	minor, _, _ := strings.Cut(strings.TrimPrefix(version, "v1."), ".")
	return fmt.Sprintf(kubelet, version, minor)
}

// Kubelet writes a stand-in kubelet, as a new file.
func Kubelet(root, file, version string) error {
	return errors.Join(os.RemoveAll(filepath.Join(root, file)), write(root, file, script(version)))
}

// Kubelets installs the shell loader, and a kubelet for each version, such as v1.19.4. It selects the first.
func Kubelets(root string, versions ...string) error {
	errs := []error{write(root, "/usr/bin/kubelet", shellLoader)}
	for i, version := range versions {
		minor, _, _ := strings.Cut(strings.TrimPrefix(version, "v1."), ".")
		errs = append(errs, Kubelet(root, "/usr/bin/kubelet1."+minor, version))
		if i == 0 {
			errs = append(errs, write(root, "/etc/sysconfig/kubelet", "KUBELET_VER=1."+minor+"\nKUBELET_EXTRA_ARGS=\"-v=2\"\n"))
		}
	}
	return errors.Join(errs...)
}

const kubeconfig = `apiVersion: v1
kind: Config
current-context: node
contexts: [{name: node, context: {cluster: standin, user: node}}]
clusters: [{name: standin, cluster: {server: %q, certificate-authority-data: %s}}]
users: [{name: node, user: {token: standin}}]
`

// Join starts an API server of a version, and writes the files that kubeadm join would. The caller closes the server.
func Join(root, version string) (*httptest.Server, error) {
	routes := http.NewServeMux()
	server := httptest.NewUnstartedServer(routes)
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // a client that exits drops its spare connection in mid-handshake
	server.StartTLS()
	host, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	for route, answer := range map[string]string{
		"GET /version": fmt.Sprintf(`{"gitVersion": %q}`, version),
		"GET /api/v1/namespaces/default/endpoints/kubernetes": fmt.Sprintf(`{"subsets": [{"addresses": [{"ip": %q}], "ports": [{"port": %s}]}]}`, host, port),
	} {
		routes.HandleFunc(route, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(answer)) })
	}
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return server, errors.Join(
		write(root, "/etc/kubernetes/kubelet.conf", fmt.Sprintf(kubeconfig, server.URL, base64.StdEncoding.EncodeToString(authority))),
		write(root, "/var/lib/kubelet/config.yaml", "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"),
	)
}
