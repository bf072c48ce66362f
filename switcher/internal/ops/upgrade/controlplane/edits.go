package controlplane

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/ops/upgrade/object"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/version"
)

// formerDefault is a part of an object that an earlier kubeadm made differently.
type formerDefault struct {
	// container and setting are patterns. value is a pattern for what it made, and matches "" if it made nothing.
	container, setting, value string
	// until is the first minor version that no longer makes it.
	until int
}

// formerDefaults has what kubeadm changed from 1.29 to 1.36. It is needed if the kubeadm that made an object is gone. For
// later releases, the kubeadm of the running version is asked. Source: the output of each release up to 1.34, and the source
// of 1.35 and 1.36.
var formerDefaults = []formerDefault{
	{"kube-.*|etcd", `ports\[\d+\]`, "", 34},
	{"coredns", `ports\[(8080|8181)\]`, "", 34},
	{"kube-scheduler", `\w+Probe.httpGet.path`, "/healthz", 32},
	{"kube-scheduler", "readinessProbe", "", 32},
	{"etcd", `\w+Probe.httpGet.path`, `/health\?.*`, 31},
	{"etcd", "readinessProbe", "", 31},
	{"etcd", "--experimental-initial-corrupt-check", "true", 34},
	{"etcd", "--experimental-watch-progress-notify-interval", "5s", 34},
	{"etcd", "--feature-gates|--watch-progress-notify-interval", "", 34},
	{"kube-apiserver|kube-controller-manager", `volume(Mount)?s\[/etc/pki\]`, `.*"etc-pki".*`, 32},
	{"kube-controller-manager", `volume(Mount)?s\[/usr/libexec/kubernetes/kubelet-plugins/volume/exec\]`, `.*"flexvolume-dir".*`, 36},
	// kubeadm join writes these, and etcd reads them only at a member's first start.
	{"etcd", "--initial-cluster(-state)?", ".*", 0},
	// kubeadm mounts the folders of certificate authorities that the node has at the time.
	{".*", `volume(Mount)?s\[[^]]*\]`, "", 0},
	// Whether a volume can be mounted is checked apart.
	{".*", `volumes\[.*\].hostPath.type`, ".*", 0},
}

// isFormerDefault reports whether kubeadm itself has made a part as it is now. madeBy is zero if that version is not known.
func isFormerDefault(container string, d object.Difference, madeBy version.Minor) bool {
	matches := func(pattern, text string) bool { return regexp.MustCompile("^(?:" + pattern + ")$").MatchString(text) }
	return slices.ContainsFunc(formerDefaults, func(f formerDefault) bool {
		return (f.until == 0 || madeBy.Before(version.V1(f.until))) && matches(f.container, container) && matches(f.setting, d.Name(container)) && matches(f.value, valueOf(d.Now))
	})
}

// comparison is an object that kubeadm would replace.
type comparison struct {
	// label names the object, and container its main container.
	label, container string
	differences      []object.Difference
	madeBy           version.Minor
	// former returns what kubeadm made of it before, with no edit.
	former func() (*object.Value, error)
}

// lostEdits returns the differences in which something would be lost that kubeadm did not make by itself. It lists the others.
func (c *checker) lostEdits(f *Foreseen, of comparison) (lost []object.Difference, err error) {
	for _, d := range of.differences {
		isKubeadms := isFormerDefault(of.container, d, of.madeBy)
		if d.Name(of.container) == "image" {
			now, _ := staticpod.SplitImage(d.Now.Text())
			next, _ := staticpod.SplitImage(d.Next.Text())
			isKubeadms = now == next
		}
		if !isKubeadms {
			former, formerErr := of.former()
			isKubeadms, err = formerErr == nil && object.Equal(former.Get(d.Keys...), d.Now), formerErr
		}
		if !isKubeadms {
			lost = append(lost, d)
			continue
		}
		change := launch.Difference{Setting: d.Name(of.container)}
		if d.Now != nil {
			change.From = new(c.Hide(shown(d, d.Now)))
		}
		if d.Next != nil {
			change.To = new(c.Hide(shown(d, d.Next)))
		}
		f.Changes = append(f.Changes, state.ObjectChange{Object: of.label, Difference: change})
	}
	return lost, err
}

func valueOf(v *object.Value) string { return cmp.Or(strings.Join(v.Values(), ","), v.Text()) }

// shown returns a value for a message.
func shown(d object.Difference, v *object.Value) string {
	const longest = 200
	text := hidePairs(valueOf(v))
	if secret.IsName(d.Last()) {
		text = strings.TrimPrefix(secret.Hide("token="+strings.ReplaceAll(text, " ", "")), "token=")
	}
	if len(text) > longest || strings.Contains(text, "\n") {
		return "(a long value)"
	}
	return text
}

// hidePairs hides the credentials among the variables and the arguments in some JSON, which has their names and values apart.
func hidePairs(text string) string {
	pair := regexp.MustCompile(`"name":"([^"]*)","value":"((?:[^"\\]|\\.)*)"`)
	return pair.ReplaceAllStringFunc(text, func(match string) string {
		if m := pair.FindStringSubmatch(match); secret.IsName(m[1]) && strings.Contains(secret.Hide("token="+m[2]), secret.Hidden) {
			return fmt.Sprintf(`"name":"%s","value":"%s"`, m[1], secret.Hidden)
		}
		return match
	})
}

// noteSecrets has the credentials in manifests hidden wherever a component or kubeadm quotes them.
func noteSecrets(secrets *secret.Set, pods ...staticpod.Pod) {
	for _, pod := range pods {
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			for _, f := range staticpod.Flags(c.Words()) {
				secrets.Read(f.Name + "=" + f.Value)
			}
			for _, v := range c.Env {
				secrets.Read(v.Name + "=" + v.Value)
			}
		}
	}
}

// describe says what kubeadm would do to each part, and names the parts without their values.
func describe(container string, lost []object.Difference) (what, names string) {
	var parts, all []string
	for _, d := range lost {
		name := d.Name(container)
		switch {
		case d.Now == nil:
			parts = append(parts, "bring back "+name+"="+shown(d, d.Next))
		case d.Next == nil && len(d.Now.Keys()) > 0 && strings.HasPrefix(d.Last(), "["):
			parts = append(parts, "drop "+name)
		case d.Next == nil:
			parts = append(parts, "drop "+name+"="+shown(d, d.Now))
		default:
			parts = append(parts, fmt.Sprintf("change %s from %s to %s", name, shown(d, d.Now), shown(d, d.Next)))
		}
		name, _, _ = strings.Cut(name, "[") // an item's key may be its value
		all = append(all, name)
	}
	return strings.Join(parts, "; "), strings.Join(slices.Compact(all), ", ")
}
