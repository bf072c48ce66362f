package kubeadm

import (
	"cmp"
	"encoding/json"
	"maps"
	"strings"

	"sigs.k8s.io/yaml"

	"kubelet-switch/switcher/internal/sys/staticpod"
)

// Cluster is the ClusterConfiguration in the ConfigMap kubeadm-config.
type Cluster struct {
	APIVersion, KubernetesVersion, CertificatesDir string
	Etcd                                           struct {
		Local    struct{ DataDir string }
		External *struct{}
	}
	DNS, Proxy struct{ Disabled bool }

	all Section
}

// Section is a map in a configuration.
type Section map[string]json.RawMessage

// Put sets one entry.
func Put[T any](s Section, key string, value T) {
	s[key], _ = json.Marshal(value) // callers pass only strings, lists and maps
}

// Get returns a copy of a map within a section. It is empty if there is none.
func (s Section) Get(key string) Section {
	var inner Section
	if json.Unmarshal(s[key], &inner) != nil || inner == nil {
		return Section{}
	}
	return inner
}

// ParseCluster reads a ClusterConfiguration.
func ParseCluster(text string) (c Cluster, err error) {
	err = cmp.Or(yaml.Unmarshal([]byte(text), &c), yaml.Unmarshal([]byte(text), &c.all))
	c.CertificatesDir, c.Etcd.Local.DataDir = cmp.Or(c.CertificatesDir, "/etc/kubernetes/pki"), cmp.Or(c.Etcd.Local.DataDir, "/var/lib/etcd")
	return c, err
}

// HasArgumentLists reports whether extraArgs is a list, and extraEnvs exists. Before v1beta4, extraArgs is a map.
func (c Cluster) HasArgumentLists() bool { return !strings.HasSuffix(c.APIVersion, "/v1beta3") }

// Edited returns the top-level entry that configures a component, as an edit of that component's settings leaves it.
func (c Cluster) Edited(component string, edit func(settings Section)) Section {
	key := map[string]string{staticpod.APIServer: "apiServer", staticpod.ControllerManager: "controllerManager", staticpod.Scheduler: "scheduler", staticpod.Etcd: "etcd"}[component]
	entry, section := Section{}, c.all.Get(key)
	if component != staticpod.Etcd {
		edit(section)
	} else if c.Etcd.External == nil {
		local := section.Get("local")
		edit(local)
		Put(section, "local", local)
	}
	Put(entry, key, section)
	return entry
}

// WithoutExtras returns the configuration without the arguments, volumes and variables that the operator has added.
func (c Cluster) WithoutExtras() Cluster {
	c.all = maps.Clone(c.all)
	for _, component := range append([]string{staticpod.Etcd}, staticpod.Components...) {
		maps.Copy(c.all, c.Edited(component, func(settings Section) {
			maps.DeleteFunc(settings, func(key string, _ json.RawMessage) bool { return strings.HasPrefix(key, "extra") })
		}))
	}
	return c
}
