package cri

// The names that kubeadm and kubespray give the containers of these static pods.
const (
	APIServer = "kube-apiserver"
	Etcd      = "etcd"
)
