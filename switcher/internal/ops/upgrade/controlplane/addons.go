package controlplane

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/ops/upgrade/object"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/version"
)

var (
	// Before this release, kubeadm skips an add-on whose ConfigMap is missing, and apply has no phases to skip.
	phasesSince         = version.V1(32)
	patchesCoreDNSSince = version.V1(31)
)

// notReset matches the parts of an object that kubeadm keeps, or that are the cluster's own records.
const notReset = `^(status|secrets|replicas|data\.config\.conf|data\.Corefile|metadata\.(generation|resourceVersion|managedFields|uid|creationTimestamp)|` +
	`metadata\.annotations\.([\w.]*(deployment|kubectl|kubeadm)\.kubernetes\.io/|kubernetes\.io/change-cause|deprecated\.daemonset))`

// newBinding is in the later patch releases of 1.33 and newer, so a cluster can lack it without anyone having deleted it.
const newBinding = "ClusterRoleBinding kubeadm:apiserver-kubelet-client"

// objects are some of the cluster's, by a label such as "Deployment kube-system/coredns".
type objects map[string]*object.Value

// objectsOf returns those that a phase replaces. Of two documents for one object, the later is what kubeadm would send.
func objectsOf(documents [][]byte, phase string) objects {
	all := objects{}
	for _, text := range documents {
		v, _ := object.Parse(text) // a dry run also shows lists and options
		name := v.Get("metadata", "name").Text()
		isRBAC := strings.HasPrefix(v.Get("apiVersion").Text(), "rbac.") && strings.HasPrefix(name, "kubeadm:") && name != "kubeadm:node-proxier"
		if name != "" && (isRBAC || phase != kubeadm.BootstrapPhase) {
			all[v.Get("kind").Text()+" "+strings.TrimPrefix(v.Get("metadata", "namespace").Text()+"/"+name, "/")] = v
		}
	}
	return all
}

func (all objects) images() (images []string) {
	for _, v := range all {
		containers := v.Get("spec", "template", "spec", "containers")
		for _, name := range containers.Keys() {
			images = append(images, containers.Get(name, "image").Text())
		}
	}
	return images
}

// pathOf returns an object's URL path. The plural of each of kubeadm's kinds ends in a plain s.
func pathOf(v *object.Value) string {
	path := "/apis/" + v.Get("apiVersion").Text()
	if path == "/apis/v1" {
		path = "/api/v1"
	}
	if namespace := v.Get("metadata", "namespace").Text(); namespace != "" {
		path += "/namespaces/" + namespace
	}
	return path + "/" + strings.ToLower(v.Get("kind").Text()) + "s/" + url.PathEscape(v.Get("metadata", "name").Text())
}

// ask reads an object, or has the API server say what it would store for it, with its defaults and after its admission.
func (c *checker) ask(ctx context.Context, method string, v *object.Value) (*object.Value, error) {
	resource, body := pathOf(v), []byte(nil)
	if method == http.MethodPut {
		resource, body = resource+"?dryRun=All", v.JSON
	}
	answer, err := c.admin.Request(ctx, method, resource, body)
	if err != nil {
		return nil, err
	}
	return object.Parse(answer)
}

// runsPhase reports whether the upgrade runs a phase, on this node or on the last control-plane node.
func (c *checker) runsPhase(ctx context.Context, phase string) bool {
	if phase == kubeadm.BootstrapPhase {
		return c.Step.Apply != "" && !c.Step.Skips(phase)
	}
	if c.Step.Skips(phase) || phase == kubeadm.CoreDNSPhase && c.Cluster.DNS.Disabled || phase == kubeadm.KubeProxyPhase && c.Cluster.Proxy.Disabled {
		return false
	}
	if !c.Kubeadm.Version.Minor.Before(phasesSince) {
		return true
	}
	_, err := c.admin.Fetch(ctx, "/api/v1/namespaces/kube-system/configmaps/"+strings.TrimPrefix(phase, "addon/"))
	return apiserver.Status(err) != http.StatusNotFound
}

// compareAddon finds the objects that a phase would reset or bring back. shown are those in the upgrade's own dry run.
func (c *checker) compareAddon(ctx context.Context, f *Foreseen, phase string, shown [][]byte) {
	if !c.runsPhase(ctx, phase) {
		return
	}
	d, err := c.Kubeadm.Render(ctx, c.input, phase)
	next := objectsOf(append(d.Objects, shown...), phase)
	if err == nil && (len(next) == 0 || phase != kubeadm.BootstrapPhase && len(next.images()) == 0) {
		err = errors.New("it does not show the objects")
	}
	if err != nil {
		f.add(c.unknown("what kubeadm would do in its phase "+phase, err))
		return
	}
	var returning []string
	for _, label := range slices.Sorted(maps.Keys(next)) {
		now, err := c.ask(ctx, http.MethodGet, next[label])
		switch {
		case apiserver.Status(err) == http.StatusNotFound:
			if former, err := c.former[phase](); label != newBinding && (err != nil || objectsOf(former.Objects, phase)[label] != nil) {
				returning = append(returning, label)
			}
		case err != nil:
			f.add(c.unknown("what kubeadm would do to the "+label, err))
		default:
			c.compareObject(ctx, f, phase, label, now, next[label])
		}
	}
	for _, image := range next.images() {
		f.add(c.missingAddonImage(ctx, image)...)
	}
	if returning != nil {
		f.add(finding.Addon.Warning("kubeadm would create these objects, which the cluster does not have: " + strings.Join(returning, ", ")).Plain().
			WithHint("if they were removed on purpose, " + c.toSkip(phase)))
	}
}

func (c *checker) compareObject(ctx context.Context, f *Foreseen, phase, label string, now, sent *object.Value) {
	if label == "ConfigMap kube-system/coredns" { // kubeadm keeps or migrates a Corefile that was edited
		return
	}
	next, err := c.ask(ctx, http.MethodPut, sent)
	if apiserver.Status(err) != 0 {
		f.add(finding.Addon.Error("kubeadm would fail to update the " + label + ": " + err.Error()).Publicly("kubeadm would fail to update the " + label).
			WithHint("fix the cause, or " + c.toSkip(phase)))
		return
	} else if err != nil {
		f.add(c.unknown("what kubeadm would do to the "+label, err))
		return
	}
	container, kept := strings.TrimPrefix(phase, "addon/"), regexp.MustCompile(notReset)
	differences := slices.DeleteFunc(object.Compare(now, next), func(d object.Difference) bool { return kept.MatchString(d.Name(container)) })
	lost, err := c.lostEdits(f, comparison{label: label, container: container, differences: differences, former: sync.OnceValues(func() (*object.Value, error) {
		d, err := c.former[phase]()
		if err != nil {
			return nil, err
		}
		return c.ask(ctx, http.MethodPut, cmp.Or(objectsOf(d.Objects, phase)[label], sent))
	})})
	if err != nil {
		f.add(c.unknown("which settings of the "+label+" are kubeadm's own", err))
	}
	if len(lost) == 0 {
		return
	}
	hint := "to keep them, " + c.toSkip(phase)
	if strings.HasPrefix(label, "Deployment ") && !c.Kubeadm.Version.Minor.Before(patchesCoreDNSSince) {
		hint = c.toPatch("corednsdeployment", lost) + "\nor, if you upgrade CoreDNS yourself, " + c.toSkip(phase)
	}
	what, names := describe(container, lost)
	f.add(finding.Addon.Error("the " + label + " was edited, and kubeadm would " + what).Publicly("kubeadm would reset the " + label + ": " + names).
		WithHint(hint + "\nto let them go instead, add --ignore addon"))
}

// toSkip says how to keep kubeadm from running a phase.
func (c *checker) toSkip(phase string) string {
	section := map[string]string{kubeadm.CoreDNSPhase: "dns", kubeadm.KubeProxyPhase: "proxy"}[phase]
	switch {
	case c.Kubeadm.Version.Minor.Before(phasesSince):
		return "repeat your change after the upgrade, since kubeadm " + c.Kubeadm.Version.Minor.String() + " can't skip its phase " + phase
	case section == "":
		return "skip kubeadm's phase " + phase + ": add it to apply.skipPhases in the file of --kubeadm-config"
	}
	return "have kubeadm skip its phase " + phase + ": run " + editCluster + ", and set " + section + ".disabled to true in its ClusterConfiguration (apiVersion v1beta4)"
}
