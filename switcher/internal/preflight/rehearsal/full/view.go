package full

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox"
)

// sysctls are those that a kubelet sets as it starts.
var sysctls = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

// view is the node as the rehearsed kubelet sees it.
type view struct {
	sandbox.FullSpec
	of Spec
	// absent are the folders of the pods' volumes, and the live kubelet's lock file, which must not even be opened.
	absent []fs.FileInfo
}

func newView(spec Spec, id identity, driver string) (sandbox.FullSpec, error) {
	spec.Launch = withoutNewFolders(spec.Launch, spec.Roots)
	l := spec.Launch
	v := &view{of: spec, FullSpec: sandbox.FullSpec{
		Program: spec.Program, Args: arguments(l), Env: environment(l), Dir: l.Abs("."),
		Files: map[string][]byte{}, Limit: spec.Limit + grace, Memory: spec.Memory,
	}}
	if spec.Roots.System != "/" {
		v.System = spec.Roots.System
	}
	if lock := l.Path("lock-file", "", ""); lock != "" {
		if info, err := spec.Roots.Stat(lock); err == nil {
			v.absent = append(v.absent, info)
		}
	}
	var cgroupErr, addressErr error
	v.Cgroups, cgroupErr = cgroups(paths.Cgroups, l, driver)
	v.Addresses, addressErr = addresses(values(l))
	if err := errors.Join(cgroupErr, addressErr, v.addFolders(), v.addSysctls()); err != nil {
		return sandbox.FullSpec{}, err
	}
	v.addSettings()
	v.addEndpoints(id)
	return v.FullSpec, nil
}

func (v *view) addSysctls() error {
	var errs []error
	for _, name := range sysctls {
		errs = append(errs, v.copyFile(paths.Sysctls+"/"+name))
	}
	return errors.Join(errs...)
}

// addSettings adds the configuration files, and keeps each file that a setting names visible in the sandbox.
func (v *view) addSettings() {
	// A drop-in can't be removed from the host's folder, so it is replaced with an empty configuration.
	for _, file := range v.of.Gone {
		v.Files[file] = []byte("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n")
	}
	// Nor can one be added there. So if a drop-in is new, the kubelet reads them all from the same path under the sandbox's folder.
	l, dropIns := v.of.Launch, ""
	if slices.ContainsFunc(l.Configs, func(c launch.Config) bool { return c.DropIn && !v.of.Roots.Exists(c.Path) }) {
		dropIns = sandbox.Dir
		v.Args = withLast(v.Args, "--config-dir="+dropIns+l.Path("config-dir", "", ""))
	}
	for _, c := range l.Configs {
		if c.DropIn {
			c.Path = dropIns + c.Path
		}
		v.Files[c.Path] = configuration(c)
	}
	for _, value := range append(values(v.of.Launch), paths.ResolvConf) {
		file := path.Clean(value)
		_, copied := v.Files[file]
		if !path.IsAbs(file) || copied || slices.Contains(v.Private, file) || slices.Contains(v.Folders, file) {
			continue
		}
		if info, err := v.of.Roots.Stat(file); err == nil && !v.isAbsent(info) {
			v.Shown = append(v.Shown, file)
		}
	}
}

// addEndpoints puts the proxies where the kubelet looks for the runtime and the cluster.
func (v *view) addEndpoints(id identity) {
	for _, socket := range slices.Compact([]string{v.of.Socket, imageSocket(v.of)}) {
		v.Listen = append(v.Listen, sandbox.Endpoint{Network: "unix", Address: socket})
	}
	if v.of.Cluster == nil {
		return
	}
	v.Listen = append(v.Listen, sandbox.Endpoint{Network: "tcp", Address: apiAddress})
	for _, flag := range []string{"kubeconfig", "bootstrap-kubeconfig"} {
		if file := v.of.Launch.Path(flag, "", ""); file != "" && v.of.Roots.Exists(file) {
			v.Files[file] = id.kubeconfig
		}
	}
	// A broken rotated certificate is left broken, so that the kubelet fails on it as it would on the host.
	for file, data := range v.Files {
		if !strings.HasPrefix(path.Base(file), "kubelet-client") {
			continue
		}
		if _, err := tls.X509KeyPair(data, data); err == nil {
			v.Files[file] = id.pem
		}
	}
}

func imageSocket(spec Spec) string {
	if socket, ok := cri.Socket(spec.Launch.Get("image-service-endpoint", "imageServiceEndpoint").Value); ok {
		return socket
	}
	return spec.Socket
}

// addresses returns the node's addresses that a setting, such as --node-ip, names.
func addresses(values []string) ([]netip.Addr, error) {
	held, err := net.InterfaceAddrs()
	named := strings.Split(strings.Join(values, ","), ",")
	var found []netip.Addr
	for _, text := range named {
		address, parseErr := netip.ParseAddr(strings.TrimSpace(text))
		if parseErr != nil || address.IsLoopback() {
			continue
		}
		if slices.ContainsFunc(held, func(a net.Addr) bool { return strings.HasPrefix(a.String(), address.String()+"/") }) {
			found = append(found, address)
		}
	}
	return found, err
}
