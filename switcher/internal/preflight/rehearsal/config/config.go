package config

import (
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
)

// idOf returns the finding id for the subject of a kubelet's error.
func idOf(text string, fallback finding.ID) finding.ID {
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(strings.ToLower(text), w) })
	}
	switch {
	case has("kube-reserved", "system-reserved", "node-allocatable", "eviction-hard", "eviction-soft"):
		return finding.Reserved
	case strings.HasPrefix(text, "--feature-gates"):
		return finding.FeatureGate
	case strings.HasPrefix(text, "--node-labels"):
		return finding.Label
	}
	return fallback
}

// validation handles the last run of a rehearsal: one list with the expected error about stopPort, and any others.
func (r *reader) validation(m []string) bool {
	list, _, _ := strings.Cut(m[0], ", path: &TypeMeta")
	if i := strings.Index(list, "[invalid configuration"); i >= 0 {
		list = strings.TrimSuffix(list[i+1:], "]")
	} else if _, rest, ok := strings.Cut(list, "error: ["); ok {
		list = strings.TrimSuffix(rest, "]")
	} else {
		list = list[max(0, strings.Index(list, "invalid configuration")):]
	}
	// The cgroup version is all that validation reads of the host: see validation_linux.go in Kubernetes.
	refusal := regexp.MustCompile(`kubelet is configured to not run[^,]* cgroup v1[^,]*`)
	if r.otherMachine {
		list = regexp.MustCompile(`invalid configuration: singleProcessOOMKill[^,]* cgroup v1[^,]*`).ReplaceAllString(list, "")
	} else if refusal.MatchString(m[0]) {
		r.report(RefusesCgroupV1(r.name, r.left))
	}
	list = refusal.ReplaceAllString(list, "")
	// Most items begin with "invalid configuration: ". Any other stays joined to the item before it.
	stop := regexp.MustCompile(`(?i)healthzPort \(--healthz-port\) ` + stopPort + ` must be between \d+ and 65535(, inclusive)?`)
	for item := range strings.SplitSeq(stop.ReplaceAllString(list, ""), "invalid configuration: ") {
		if item = strings.Trim(item, ", "); item != "" {
			r.other([]string{item, item})
		}
	}
	return false
}

// RefusesCgroupV1 is the finding for a kubelet, such as "kubelet 1.35", that does not start on this node's cgroup v1.
func RefusesCgroupV1(kubelet string, l launch.Launch) finding.Finding {
	return finding.Cgroup.Error(kubelet + " refuses cgroup v1, which this node uses").Plain().At(l.Get("fail-cgroupv1", "failCgroupV1").Source).
		WithHint("boot with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1: false")
}

// other handles a fatal error that has no handler of its own. It is reported at the first flag or field that the
// error names and the node sets.
func (r *reader) other(m []string) bool {
	f := idOf(m[1], finding.Config).Error(r.name + " rejects its settings: " + m[1]).WithHint("correct the setting")
	if strings.Contains(strings.ToLower(m[0]), "feature gates") || strings.Contains(m[0], "merge global") {
		f.ID = finding.FeatureGate
	}
	r.report(r.place(f, m))
	return false
}

// place locates a finding at the setting that the error names, and records that setting as rejected.
func (r *reader) place(f finding.Finding, m []string) finding.Finding {
	words := regexp.MustCompile(`--[a-z-]+|[A-Za-z][\w.]*\w`).FindAllString(m[1], -1)
	for _, word := range words {
		if flag, ok := r.names.flags[launch.FlagName(word)]; ok && strings.HasPrefix(word, "--") {
			f.ID = idOf(m[1], finding.Flag)
			r.invalidFlags = append(r.invalidFlags, flag)
			return f.Publicly(r.name + " rejects the value of --" + flag.Name).At(flag.ValueSource)
		}
	}
	for _, word := range words {
		if field, ok := r.names.field(word); ok && (strings.ToLower(word[1:]) != word[1:] || strings.Contains(word, ".")) {
			r.invalidFields = append(r.invalidFields, field.Path)
			return f.Publicly(r.name + " rejects the setting " + strings.Split(field.Path, ".")[0]).At(field.Source)
		}
	}
	if strings.Contains(m[0], "kubelet flag") {
		f.ID = finding.Flag
	}
	// Finally, try a quoted value, as in: unsupported CRI runtime: "docker".
	for _, quoted := range regexp.MustCompile(`"([^"]+)"`).FindAllStringSubmatch(m[1], -1) {
		if flag, ok := r.names.flagsByValue[quoted[1]]; ok {
			r.invalidFlags = append(r.invalidFlags, flag)
			return f.At(flag.ValueSource)
		}
	}
	return f
}
