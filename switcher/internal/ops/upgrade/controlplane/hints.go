package controlplane

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/ops/upgrade/object"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/sys/staticpod"
)

const editCluster = "kubectl -n kube-system edit configmap kubeadm-config"

// toKeep returns the hint for the lost edits of a manifest. It prefers kubeadm-config, which every later upgrade reads.
func (c *checker) toKeep(r replacement, lost []object.Difference) string {
	const orIgnore = "\nto let them go instead, add --ignore manifest"
	fits := true
	section := c.Cluster.Edited(r.name, func(settings kubeadm.Section) {
		fits = !slices.ContainsFunc(lost, func(d object.Difference) bool { return !c.record(settings, r, d) })
	})
	if !fits {
		return c.toPatch(r.name, lost) + orIgnore
	}
	return "to keep them, run " + editCluster + ", and replace this section of its ClusterConfiguration with these lines:" + block(c, section) + orIgnore
}

// named is an item of extraArgs or extraEnvs.
type named struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type extraVolume struct {
	Name      string `json:"name"`
	HostPath  string `json:"hostPath"`
	MountPath string `json:"mountPath"`
	ReadOnly  bool   `json:"readOnly,omitempty"`
	PathType  string `json:"pathType,omitempty"`
}

// record adds an edit to a component's settings in the ClusterConfiguration. It returns false if they can't hold it, which is
// also so for a value that is right only on this node.
func (c *checker) record(settings kubeadm.Section, r replacement, d object.Difference) bool {
	name, container := d.Name(r.name), r.now.Container(r.name)
	ownAddress := slices.ContainsFunc(c.addresses(), func(a netip.Addr) bool { return strings.Contains(d.Now.Text(), a.String()) })
	if d.Now == nil || ownAddress || strings.Contains(name, "advertise") || strings.Contains(d.Now.Text(), c.input.Node) {
		return false
	}
	switch flag, isFlag := strings.CutPrefix(name, "--"); {
	case isFlag && c.Cluster.HasArgumentLists():
		var items []named
		for _, value := range d.Now.Values() {
			items = append(items, named{flag, value})
		}
		replace(settings, "extraArgs", flag, items...)
	case isFlag && len(d.Now.Values()) == 1:
		args := settings.Get("extraArgs")
		kubeadm.Put(args, flag, d.Now.Values()[0])
		kubeadm.Put(settings, "extraArgs", args)
	case name == "env"+d.Last() && c.Cluster.HasArgumentLists():
		replace(settings, "extraEnvs", d.Now.Get("name").Text(), d.Now.JSON)
	case r.name == staticpod.Etcd:
		return false
	case name == "volumes"+d.Last(): // it is recorded with its mount
		var volume staticpod.Volume
		_ = json.Unmarshal(d.Now.JSON, &volume) // the pod was read as this type
		return slices.ContainsFunc(container.VolumeMounts, func(m staticpod.Mount) bool { return m.Name == volume.Name })
	case strings.HasPrefix(name, "volumeMounts["):
		i := slices.IndexFunc(container.VolumeMounts, func(m staticpod.Mount) bool { return slices.Contains(d.Keys, "["+m.MountPath+"]") })
		if i < 0 || strings.Contains(d.Now.Text()+name, "mountPropagation") {
			return false
		}
		mount := container.VolumeMounts[i]
		source := r.now.Volume(mount.Name).HostPath
		replace(settings, "extraVolumes", mount.Name, extraVolume{mount.Name, source.Path, mount.MountPath, mount.ReadOnly, source.Type})
		return source.Path != "" && mount.SubPath == ""
	default:
		return false
	}
	return true
}

// replace puts items at the end of a list, in place of those of a name.
func replace[T any](settings kubeadm.Section, list, name string, items ...T) {
	var all []json.RawMessage
	_ = json.Unmarshal(settings[list], &all) // kubeadm has read it
	all = slices.DeleteFunc(all, func(item json.RawMessage) bool {
		var other named
		return json.Unmarshal(item, &other) == nil && other.Name == name
	})
	for _, item := range items {
		data, _ := json.Marshal(item)
		all = append(all, data)
	}
	kubeadm.Put(settings, list, all)
}

// toPatch returns the hint that keeps some edits with a patch for one of kubeadm's targets.
func (c *checker) toPatch(target string, lost []object.Difference) string {
	lost = slices.Clone(lost)
	for i, d := range lost {
		if d.Name(strings.TrimSuffix(target, "deployment")) == "image" && d.Now != nil { // only its repository is worth keeping
			repository, _ := staticpod.SplitImage(d.Now.Text())
			_, tag := staticpod.SplitImage(d.Next.Text())
			lost[i] = d.WithNow(repository + ":" + tag)
		}
	}
	dir := c.Step.Patches.Directory
	// The name sorts after those with a number or no suffix, so the patch applies last.
	file := path.Join(cmp.Or(dir, "/etc/kubernetes/patches"), target+"_kept+json.yaml")
	hint := "to keep them, add these lines to the file " + file + ":" + block(c, object.Patch(lost))
	if dir == "" {
		hint += "\nand " + c.toSet("patches: {directory: "+path.Dir(file)+"}") + "\nif patches have made these settings, name their folder there instead"
	}
	return hint
}

// toSet says how to give kubeadm an option. The last node's step updates the add-ons, so it is given to both steps.
func (c *checker) toSet(option string) string {
	if c.Step.File != "" {
		return fmt.Sprintf("add this line under both apply and node in %s:\n  %s", c.Step.File, option)
	}
	return fmt.Sprintf("add --kubeadm-config FILE, with these lines in that file:\n  apiVersion: kubeadm.k8s.io/v1beta4\n  kind: UpgradeConfiguration\n  apply:\n    %s\n  node:\n    %[1]s", option)
}

// block returns a value as indented lines of YAML, without credentials.
func block[T any](c *checker, value T) string {
	data, _ := json.Marshal(value)
	data, _ = yaml.JSONToYAML([]byte(hidePairs(string(data))))
	text := c.Hide("\n  " + strings.ReplaceAll(strings.TrimSpace(string(data)), "\n", "\n  "))
	if strings.Contains(text, secret.Hidden) {
		text += "\nwrite the real value in place of each " + secret.Hidden
	}
	return text
}
