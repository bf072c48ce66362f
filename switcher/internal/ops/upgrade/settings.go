package upgrade

import (
	"path"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
)

// leaf is a field that is not a map, with the keys that lead to it.
type leaf struct {
	launch.Field
	keys []string
}

// leaves are those of one configuration file, by path.
type leaves map[string]leaf

func topFields(data []byte) []launch.Field {
	fields := slices.Clone(launch.ParseConfig(paths.KubeletConfig, data, false).Fields())
	return slices.DeleteFunc(fields, func(f launch.Field) bool { return f.Path != f.Key.Value })
}

func leavesOf(data []byte) leaves {
	all := leaves{}
	var add func(fields []launch.Field, above []string)
	add = func(fields []launch.Field, above []string) {
		for _, f := range fields {
			keys := append(slices.Clip(above), f.Key.Value)
			if f.Value.Kind == yaml.MappingNode {
				add(f.Entries(), keys)
			} else {
				all[f.Path] = leaf{f, keys}
			}
		}
	}
	add(topFields(data), nil)
	return all
}

// value returns a field's value in a form that can be compared. It is "" if the field is not set, or has one of the empty
// values that kubeadm writes for a field that is not set.
func (l leaves) value(name string) string {
	f, set := l[name]
	if !set || f.Value.Tag == "!!null" || f.Text() == `""` {
		return ""
	}
	duration, err := time.ParseDuration(f.Text())
	switch {
	case err != nil || f.Text() == "0":
		return f.Text()
	case duration == 0:
		return ""
	}
	return duration.String()
}

// origins tells a setting that was made on this node from one that came from the cluster. Nobody keeps what kubeadm last
// wrote here, unless it ran in an upgrade of kubelet-switch's, so the rest is evidence. In doubt a setting counts as local.
type origins struct {
	// defaults are kubeadm's. written is what it last wrote in such an upgrade, or nil.
	defaults, written leaves
	// untouched means that nobody has edited the file since kubeadm wrote it.
	untouched bool
	// clusterEdited means that someone has edited the cluster's ConfigMap since then.
	clusterEdited bool
}

// weigh sets untouched and clusterEdited. kubeadm writes the configuration within moments of its other files or its backup.
func (o *origins) weigh(roots paths.Roots, config []byte, cluster configMap) {
	const moment = 500 * time.Millisecond
	marks := []string{paths.KubeadmFlags, paths.KubeadmInstance}
	for _, dir := range kubeadm.Backups(roots) {
		marks = append(marks, path.Join(dir, path.Base(paths.KubeletConfig)))
	}
	info, err := roots.Stat(paths.KubeletConfig)
	if err != nil {
		return
	}
	var last time.Time
	for _, file := range marks {
		if mark, err := roots.Stat(file); err == nil && mark.ModTime().After(last) && !mark.ModTime().After(info.ModTime()) {
			last = mark.ModTime()
		}
	}
	sorted := slices.IsSortedFunc(topFields(config), func(a, b launch.Field) int { return strings.Compare(strings.ToLower(a.Path), strings.ToLower(b.Path)) })
	o.untouched = sorted && info.ModTime().Sub(last) < moment
	for _, m := range cluster.Metadata.ManagedFields {
		o.clusterEdited = o.clusterEdited || m.Manager != "kubeadm" && !last.IsZero() && !m.Time.Before(last.Truncate(time.Second))
	}
}

func (o origins) isLocal(name, now, next string) bool {
	switch {
	case o.untouched, now == "", now == o.defaults.value(name):
		return false
	case o.written != nil:
		return now != o.written.value(name)
	}
	return !o.clusterEdited || next == "" || next == o.defaults.value(name)
}

// flagsOf has the flags whose names are not those of the fields that they override.
var flagsOf = map[string]string{
	"staticPodPath": "pod-manifest-path", "reservedSystemCPUs": "reserved-cpus", "registryPullQPS": "registry-qps", "eventRecordQPS": "event-qps",
	"authentication.anonymous.enabled": "anonymous-auth", "authentication.x509.clientCAFile": "client-ca-file",
	"authentication.webhook.enabled": "authentication-token-webhook", "authorization.mode": "authorization-mode", "logging.verbosity": "v",
	"imageGCHighThresholdPercent": "image-gc-high-threshold", "imageGCLowThresholdPercent": "image-gc-low-threshold",
	"serverTLSBootstrap": "rotate-server-certificates",
}

// inEffect reports whether no flag and no drop-in overrides a field of the main configuration file.
func inEffect(l launch.Launch, f leaf) bool {
	if f.keys[0] == "featureGates" && len(f.keys) == 2 {
		return l.Gate(f.keys[1]).Source == f.Source
	}
	overrides := func(flag launch.Flag) bool {
		return strings.TrimPrefix(flag.Name, "-") == flagsOf[f.Path] || strings.EqualFold(strings.ReplaceAll(flag.Name, "-", ""), f.keys[0])
	}
	return !slices.ContainsFunc(l.Flags(), overrides) && l.Get("", f.Path).Source == f.Source
}

// mainConfig returns the file that kubeadm rewrites, or nil if the kubelet does not read it.
func mainConfig(l launch.Launch) []byte {
	if len(l.Configs) == 0 || l.Configs[0].Path != paths.KubeletConfig {
		return nil
	}
	return l.Configs[0].Data
}

// changedSettings lists what kubeadm changes from one launch to the next. It leaves out a field that has no effect.
func changedSettings(unit launch.Unit, before, after launch.Launch, o origins) []state.Setting {
	now, next := leavesOf(mainConfig(before)), leavesOf(mainConfig(after))
	settings := []state.Setting{}
	for _, d := range launch.Compare(unit, before, after) {
		was, set := now[d.Setting]
		switch {
		case d.File != paths.KubeletConfig:
			settings = append(settings, state.Setting{Difference: d})
		case now.value(d.Setting) != next.value(d.Setting) && (!set || inEffect(before, was)):
			local := o.isLocal(d.Setting, now.value(d.Setting), next.value(d.Setting))
			if local {
				d.Source = was.Source
			}
			settings = append(settings, state.Setting{Difference: d, Local: local})
		}
	}
	return settings
}
