package apiserver

import (
	"crypto/sha256"
	"encoding/hex"

	"k8s.io/client-go/tools/clientcmd"

	"kubelet-switch/switcher/internal/sys/paths"
)

// ClusterID returns a digest of the certificate authority in a kubeconfig or, if there is none, of the server's
// address. It doesn't change when the node's certificate is renewed, and is empty if the file names no cluster.
func ClusterID(roots paths.Roots, kubeconfig string, data []byte) string {
	file, err := clientcmd.Load(data)
	if err != nil || file.Contexts[file.CurrentContext] == nil {
		return ""
	}
	cluster := file.Clusters[file.Contexts[file.CurrentContext].Cluster]
	if cluster == nil {
		return ""
	}
	_ = inline(Access{Roots: roots, Kubeconfig: kubeconfig}, file) // a missing client certificate doesn't matter
	mark := cluster.CertificateAuthorityData
	if len(mark) == 0 {
		mark = []byte(cluster.Server)
	}
	sum := sha256.Sum256(mark)
	return hex.EncodeToString(sum[:])
}
