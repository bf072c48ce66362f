package upgrade

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

const (
	kubeadmVariable = "KUBELET_KUBEADM_ARGS"
	extraVariable   = "KUBELET_EXTRA_ARGS"
	// keptName sorts first, so that the operator's own drop-ins keep their precedence.
	keptName   = "00-kubelet-switch.conf"
	keptHeader = "# Local settings that kubelet-switch upgrade --keep-settings has moved here. They override config.yaml.\n" +
		"apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
)

// kubeadmFiles are the kubelet's files that kubeadm's step rewrites.
var kubeadmFiles = []string{paths.KubeletConfig, paths.KubeadmFlags, paths.KubeadmInstance}

// --config-dir works without an alpha variable from this release on. Source: KEP-3983.
var dropInsSince = version.V1(30)

// removals are the flags that one release of kubeadm deletes from kubeadm-flags.env, and later ones don't. From 1.29 to 1.36, these are
// all that a node misses if it skips a version: each kubeadm writes config.yaml anew, and makes a missing instance-config.yaml.
// Source: cmd/kubeadm/app/cmd/phases/upgrade/postupgrade.go, and docs/internals/rollout.md.
var removals = []struct {
	by   version.Minor
	flag string
}{{version.V1(35), "pod-infra-container-image"}}

func readFiles(disk edits.Disk, names []string) (facts.Edits, error) {
	files := facts.Edits{}
	for _, name := range names {
		data, err := disk.Read(name)
		if err != nil {
			return nil, err
		}
		files[name] = data
	}
	return files, nil
}

// writeFiles writes those that differ. The order puts a drop-in before the flag that names its folder.
func writeFiles(disk edits.Disk, files facts.Edits) error {
	names := slices.Sorted(maps.Keys(files))
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(rank(a, files[a]), rank(b, files[b])) })
	for _, name := range names {
		now, err := disk.Read(name)
		if err == nil {
			err = disk.Apply(state.Change{Path: name, Before: now, After: files[name]})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rank writes the kept settings first, and removes them last.
func rank(file string, data []byte) int {
	switch {
	case path.Base(file) != keptName:
		return 1
	case data == nil:
		return 2
	}
	return 0
}

// predict returns the files that kubeadm would write. Its dry run does not read the node's files, so what the real run takes
// from them is added here: from 1.34, the runtime's endpoint moves from the flags to an instance configuration, and that is
// applied on top of the cluster's.
func predict(now facts.Edits, d kubeadm.DryRun) (facts.Edits, error) {
	const endpoint = "container-runtime-endpoint"
	config, flags := d.Files[paths.KubeletConfig], now[paths.KubeadmFlags]
	if len(leavesOf(config)) == 0 {
		return nil, errors.New("it does not show the kubelet configuration that it would write")
	}
	if d.Files[paths.KubeadmInstance] != nil {
		instance := now[paths.KubeadmInstance]
		if instance == nil {
			given := launch.Launch{Args: launch.Variables(flags)[kubeadmVariable].Args}.Get(endpoint, "")
			instance, flags = fmt.Appendf(nil, "containerRuntimeEndpoint: %q\n", given.Value), edits.WithoutFlag(flags, kubeadmVariable, endpoint)
		}
		var err error
		if config, err = withLeaves(config, slices.Collect(maps.Values(leavesOf(instance)))); err != nil {
			return nil, err
		}
	}
	for _, flag := range d.RemovedFlags {
		flags = edits.WithoutFlag(flags, kubeadmVariable, flag)
	}
	return facts.Edits{paths.KubeletConfig: config, paths.KubeadmFlags: flags}, nil
}

// untouchedSince reports whether only kubeadm has written the kubelet's files since they were as in earlier.
func untouchedSince(earlier, now facts.Edits, d kubeadm.DryRun) bool {
	written, err := predict(earlier, d)
	config := func(files facts.Edits) map[string]string {
		leaves, values := leavesOf(files[paths.KubeletConfig]), map[string]string{}
		for name := range leaves {
			values[name] = leaves.value(name)
		}
		return values
	}
	flags := func(files facts.Edits) []string {
		return slices.Sorted(slices.Values(launch.Texts(launch.Variables(files[paths.KubeadmFlags])[kubeadmVariable].Args)))
	}
	return err == nil && (maps.Equal(config(now), config(earlier)) || maps.Equal(config(now), config(written))) &&
		(slices.Equal(flags(now), flags(earlier)) || slices.Equal(flags(now), flags(written)))
}

// withLeaves sets fields in a configuration file.
func withLeaves(data []byte, set []leaf) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return nil, errors.New("it is not a kubelet configuration")
	}
	slices.SortFunc(set, func(a, b leaf) int { return cmp.Compare(a.Path, b.Path) })
	for _, f := range set {
		node := document.Content[0]
		for _, key := range f.keys {
			node = entry(node, key)
		}
		*node = *f.Value
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(&document), encoder.Close())
	return text.Bytes(), err
}

// entry returns the value of a key in a map, and adds the key if it is missing.
func entry(parent *yaml.Node, key string) *yaml.Node {
	if parent.Kind != yaml.MappingNode {
		*parent = yaml.Node{Kind: yaml.MappingNode}
	}
	for pair := range slices.Chunk(parent.Content, 2) {
		if pair[0].Value == key {
			return pair[1]
		}
	}
	parent.Content = append(parent.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key}, &yaml.Node{})
	return parent.Content[len(parent.Content)-1]
}

// keeping returns the files that move settings to a drop-in of the kubelet's configuration, which kubeadm never touches.
func keeping(disk edits.Disk, n facts.Node, target version.Minor, names []string) (facts.Edits, error) {
	if n.Current().Before(dropInsSince) || target.Before(dropInsSince) {
		return nil, fmt.Errorf("that needs --config-dir, which kubelets have from %s on", dropInsSince)
	}
	files, dir := facts.Edits{}, n.Launch.Path("config-dir", "", "")
	if dir == "" {
		dir = paths.KubeletDropIns
		if others, _ := disk.Roots.List(dir); len(others) > 1 || len(others) == 1 && others[0] != keptName {
			return nil, fmt.Errorf("the kubelet does not read %s yet, and would then also read the files that are there", dir)
		}
		file, data, err := withConfigDir(disk, n, dir)
		if err != nil {
			return nil, err
		}
		files[file] = data
	}
	var set []leaf
	for name, f := range leavesOf(mainConfig(n.Launch)) {
		if slices.Contains(names, name) {
			set = append(set, f)
		}
	}
	file := path.Join(dir, keptName)
	earlier, err := disk.Read(file)
	if earlier == nil {
		earlier = []byte(keptHeader)
	}
	if err == nil {
		files[file], err = withLeaves(earlier, set)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return files, nil
}

// withConfigDir adds --config-dir to the operator's extra arguments, in the last environment file that gives the kubelet
// exactly that one more argument.
func withConfigDir(disk edits.Disk, n facts.Node, dir string) (file string, data []byte, err error) {
	flag := "--config-dir=" + dir
	for _, env := range slices.Backward(n.Definition.EnvFiles) {
		now, err := disk.Read(env.Path)
		edited, ok := edits.WithFlag(now, extraVariable, "config-dir", dir)
		if err != nil || !ok || env.Path == paths.KubeadmFlags || strings.ContainsAny(env.Path, "*?[") {
			continue
		}
		args := launch.Texts(launch.Resolve(paths.Overlay{Roots: disk.Roots, Files: facts.Edits{env.Path: edited}}, n.Definition).Args)
		if i := slices.Index(args, flag); i >= 0 && slices.Equal(slices.Delete(args, i, i+1), launch.Texts(n.Launch.Args)) {
			return env.Path, edited, nil
		}
	}
	return "", nil, fmt.Errorf("%s can't be added to %s; add it to the kubelet's arguments yourself", flag, extraVariable)
}
