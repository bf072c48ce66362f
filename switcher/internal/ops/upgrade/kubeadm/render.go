package kubeadm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"path"
	"path/filepath"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/version"
)

// The phases that make the manifests and the objects of a control plane.
const (
	ControlPlanePhase = "control-plane"
	EtcdPhase         = "etcd"
	CoreDNSPhase      = "addon/coredns"
	KubeProxyPhase    = "addon/kube-proxy"
	BootstrapPhase    = "bootstrap-token"
)

// Input is all that kubeadm makes a node's control plane from.
type Input struct {
	Cluster  Cluster
	Version  string
	Node     string
	Endpoint netip.AddrPort
	// Patches is their folder, or "".
	Patches string
}

var printsWithConfigSince = version.V1(32)

// Render returns what a phase makes, from a dry run of kubeadm init. Unlike the dry run of an upgrade, that shows etcd and every
// object, and works for the version that runs now.
func (k Program) Render(ctx context.Context, in Input, phase string) (DryRun, error) {
	dir, err := k.scratch()
	if err != nil {
		return DryRun{}, err
	}
	defer func() { _ = vfs.RemoveAll(dir) }()
	// With the real certificates, kubeadm init would check that the node is fit for a new cluster.
	config, certificates := filepath.Join(dir, "config"), filepath.Join(dir, "no-certificates")
	admin, _ := k.observer.Roots.Resolve(paths.AdminKubeconfig)
	if err := errors.Join(vfs.WriteFile(config, in.configuration(certificates), 0o600), vfs.Symlink(admin, filepath.Join(dir, "admin.conf"))); err != nil {
		return DryRun{}, err
	}
	args := map[string][]string{ControlPlanePhase: {phase, "all"}, EtcdPhase: {phase, "local"}, BootstrapPhase: {phase, "--skip-token-print"}}[phase]
	mode := "--dry-run"
	if args == nil {
		args = []string{path.Dir(phase), path.Base(phase)}
		if !k.Version.Minor.Before(printsWithConfigSince) {
			mode = "--print-manifest"
		}
	}
	out, err := k.output(ctx, Call{Env: []string{"KUBEADM_INIT_DRYRUN_DIR=" + dir}, Args: append([]string{"init", "phase"}, append(args, mode, "--config="+config)...)})
	d := ParseDryRun(out)
	// Older releases choose a folder of their own, and so fail at the first step that needs admin.conf, which is the last but one.
	if phase == BootstrapPhase && len(d.Objects) > 0 && k.Version.Minor.Before(printsWithConfigSince) {
		err = nil
	}
	return d, errors.Join(err, filepath.WalkDir(dir, func(file string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(file) == ".yaml" {
			var text []byte
			text, err = vfs.ReadFile(file)
			d.Files[path.Join(paths.Manifests, filepath.Base(file))] = bytes.ReplaceAll(text, []byte(certificates), []byte(in.Cluster.CertificatesDir))
		}
		return err
	}))
}

func (in Input) configuration(certificates string) []byte {
	cluster := maps.Clone(in.Cluster.all)
	Put(cluster, "kubernetesVersion", in.Version)
	Put(cluster, "certificatesDir", certificates)
	node, endpoint := Section{"kind": []byte(`"InitConfiguration"`)}, Section{}
	Put(endpoint, "advertiseAddress", in.Endpoint.Addr())
	Put(endpoint, "bindPort", in.Endpoint.Port())
	Put(node, "apiVersion", in.Cluster.APIVersion)
	Put(node, "localAPIEndpoint", endpoint)
	// No phase uses the socket. Without one, kubeadm would look for a runtime.
	Put(node, "nodeRegistration", map[string]string{"name": in.Node, "criSocket": "unix://" + paths.ContainerdSocket})
	if in.Patches != "" {
		Put(node, "patches", map[string]string{"directory": in.Patches})
	}
	first, _ := json.Marshal(node)
	second, _ := json.Marshal(cluster)
	return bytes.Join([][]byte{first, second}, []byte("\n---\n"))
}
