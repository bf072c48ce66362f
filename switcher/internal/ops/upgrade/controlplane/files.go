package controlplane

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/staticpod"
)

// unmountable finds the volumes that would keep the kubelet or the runtime from starting the new pod.
func (c *checker) unmountable(r replacement) (found []finding.Finding) {
	for _, container := range slices.Concat(r.next.Spec.InitContainers, r.next.Spec.Containers) {
		for _, m := range container.VolumeMounts {
			if why := c.mountFault(r.next, container, m); why != "" {
				lead := "the volume " + m.Name + " of " + r.name + " can't be mounted"
				found = append(found, finding.Component.Error(lead+": "+why).Publicly(lead).At(finding.Source{File: r.now.File}).
					WithHint("create it on this node, or correct the volume in kubeadm's configuration ("+editCluster+")"))
			}
		}
	}
	return found
}

func (c *checker) mountFault(pod staticpod.Pod, container staticpod.Container, m staticpod.Mount) string {
	volume := pod.Volume(m.Name)
	source, kind := volume.HostPath.Path, volume.HostPath.Type
	if volume.Name == "" {
		return "the pod has no such volume"
	}
	// The runtime creates a mount point, which it can't do within a read-only mount.
	others := container
	others.VolumeMounts = slices.DeleteFunc(slices.Clone(container.VolumeMounts), func(o staticpod.Mount) bool { return o == m })
	if point, by := pod.Locate(others, m.MountPath); point != "" && by.ReadOnly && !c.Roots.Exists(point) && point != source {
		return fmt.Sprintf("%s is within the read-only volume %s, and %s does not exist", m.MountPath, by.Name, point)
	}
	if source == "" {
		return ""
	}
	info, err := c.Roots.Stat(source)
	created := kind == "" || strings.HasSuffix(kind, "OrCreate")
	types := map[string]fs.FileMode{"Directory": fs.ModeDir, "File": 0, "Socket": fs.ModeSocket, "CharDevice": fs.ModeDevice | fs.ModeCharDevice, "BlockDevice": fs.ModeDevice}
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && (!created || kind == "FileOrCreate" && !c.Roots.IsDir(path.Dir(source))):
		return source + " does not exist"
	case missing && c.Roots.ReadOnly(source):
		return source + " does not exist, and can't be created on a read-only file system"
	case missing:
	case err != nil:
		return err.Error()
	case kind != "" && info.Mode().Type() != types[strings.TrimSuffix(kind, "OrCreate")]:
		return source + " is not of the type " + kind
	}
	return ""
}

// expiryMargin is the time for which a certificate must outlast the start of an upgrade.
const expiryMargin = time.Hour

// expired finds the certificates that the new pod would start with, although they have expired. A component that runs may
// not have noticed yet, since it keeps its connections open.
func (c *checker) expired(r replacement, all []replacement) (found []finding.Finding) {
	pods := []staticpod.Pod{r.next}
	if etcd, err := staticpod.Read(c.Roots, staticpod.File(staticpod.Etcd)); err == nil && r.name == staticpod.APIServer && !replacesEtcd(all) {
		pods = append(pods, etcd) // the new API server connects to it anew
	}
	seen := map[string]bool{}
	for i, pod := range pods {
		container := pod.Spec.Containers[0]
		for _, f := range staticpod.Flags(container.Words()) {
			file, _ := pod.Locate(container, f.Value)
			if file == "" || seen[file] || strings.HasSuffix(f.Name, "key-file") {
				continue
			}
			seen[file] = true
			cert := c.certificateIn(file)
			if cert == nil || cert.NotAfter.After(c.Node.Now.Add(expiryMargin)) {
				continue
			}
			name, hint := c.renewalName(file), "replace it with a valid certificate"
			if name != "" && c.Step.CertificateRenewal && i == 0 {
				continue
			} else if name != "" {
				hint = "run: kubeadm certs renew " + name
			}
			found = append(found, finding.Certificate.Error(fmt.Sprintf("%s of %s is valid only until %s, and this upgrade does not renew it", path.Base(file), container.Name, cert.NotAfter.UTC().Format(time.RFC3339))).
				Plain().At(finding.Source{File: file}).WithHint(hint))
		}
	}
	return found
}

// certificateIn returns the certificate that decides for how long a file is valid: a chain's first, a kubeconfig's client
// certificate, or the last to expire among several authorities. It is nil for any other file.
func (c *checker) certificateIn(file string) *x509.Certificate {
	data, _ := c.Roots.Read(file) // the rehearsal reports a file that is missing
	if config, err := clientcmd.Load(data); err == nil && config.Contexts[config.CurrentContext] != nil {
		if user := config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]; user != nil && user.ClientCertificate != "" {
			data, _ = c.Roots.Read(user.ClientCertificate)
		} else if user != nil {
			data = user.ClientCertificateData
		}
	}
	certs, err := certutil.ParseCertsPEM(data)
	if err != nil {
		return nil
	}
	if !certs[0].IsCA {
		return certs[0]
	}
	return slices.MaxFunc(certs, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
}

// renewalName returns kubeadm's name for a certificate that it can renew, or "". It needs the key of the authority.
func (c *checker) renewalName(file string) string {
	dir := c.Cluster.CertificatesDir
	name := strings.ReplaceAll(strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(file, dir+"/"), "/etc/kubernetes/"), ".crt"), "/", "-")
	authority := map[string]string{
		"apiserver": "ca", "apiserver-kubelet-client": "ca", "controller-manager.conf": "ca", "scheduler.conf": "ca", "front-proxy-client": "front-proxy-ca",
		"apiserver-etcd-client": "etcd/ca", "etcd-server": "etcd/ca", "etcd-peer": "etcd/ca",
	}[name]
	if authority == "" || authority == "etcd/ca" && c.Cluster.Etcd.External != nil || !c.Roots.Exists(path.Join(dir, authority+".key")) {
		return ""
	}
	return name
}
