package selinux

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// Only root may set the real attribute. TestFullSELinux has it, and a policy to ask.
func init() { attribute = "user.selinux" }

const (
	contexts = "/etc/selinux/targeted/contexts/files/file_contexts"
	subs     = contexts + ".subs"
	kubelet  = "/usr/bin/kubelet"
	stored   = "/var/lib/kubelet-switch/kubelets/v1.34.3/kubelet"
)

func set(t *testing.T, roots paths.Roots, file, label string) {
	resolved, _ := roots.Resolve(file)
	testtree.Must(t, unix.Setxattr(resolved, attribute, []byte(label+"\x00"), 0))
}

func labelIn(roots paths.Roots, file string) string {
	resolved, _ := roots.Resolve(file)
	label, _ := labelOf(resolved)
	return label
}

func rulesIn(roots paths.Roots) string {
	data, _ := roots.Read(subs)
	return string(data)
}

func link(t *testing.T, roots paths.Roots, target, file string) {
	entry, _ := roots.Entry(file)
	testtree.Must(t, unix.Symlink(target, entry))
}

func TestLabelKeepsTheOperatorsRules(t *testing.T) {
	const theirs = "# Homes\n\n/export/home   /home"
	roots := testtree.New(t, testtree.Files{contexts: "", subs: theirs, kubelet: "", stored: ""})
	set(t, roots, kubelet, "kubelet_exec_t")
	m := ModelOf(roots, "/missing", kubelet)
	if m.Labels(stored) {
		t.Fatal("nothing to do, before Label")
	}
	for range 2 {
		testtree.Must(t, m.Label(stored))
		if got := rulesIn(roots); got != theirs+"\n"+stored+" "+kubelet+"\n" || labelIn(roots, stored) != "kubelet_exec_t" || !m.Labels(stored) {
			t.Fatal(got, labelIn(roots, stored))
		}
	}
	if set(t, roots, stored, "var_lib_t"); m.Labels(stored) {
		t.Error("a lost label is not noticed")
	}
	restore := Keep(roots, stored, "/missing")
	testtree.Must(t, m.Label(stored))
	if testtree.Must(t, restore()); labelIn(roots, stored) != "var_lib_t" {
		t.Error("the label was not restored")
	}
	testtree.Must(t, Forget(roots, stored))
	if got := rulesIn(roots); got != theirs+"\n" {
		t.Error(got)
	}
}

func TestRules(t *testing.T) {
	for name, c := range map[string]struct{ before, model, program, want string }{
		"links are resolved":           {"", "/usr/local/bin/kubelet", "/usr/local/bin/kubelet-switch", "/var/usrlocal/bin/kubelet-switch /var/usrlocal/bin/kubelet"},
		"no rule for the model":        {"", kubelet, kubelet, ""},
		"the model has a rule":         {kubelet + " /opt/kubelet", kubelet, stored, kubelet + " /opt/kubelet\n" + stored + " /opt/kubelet"},
		"its folder has a rule":        {"/usr/b /x\n/usr /srv", kubelet, stored, "/usr/b /x\n/usr /srv\n" + stored + " /srv/bin/kubelet"},
		"an old rule is replaced":      {stored + " /opt/kubelet", kubelet, stored, stored + " " + kubelet},
		"a later rule hides it":        {stored + " " + kubelet + "\n/var/lib /srv", kubelet, stored, "/var/lib /srv\n" + stored + " " + kubelet},
		"a space would break the file": {"", kubelet, "/my store/kubelet", ""},
		"the model is gone":            {"", "/missing", stored, stored + " " + ordinary},
	} {
		roots := testtree.New(t, testtree.Files{contexts: "", subs: c.before, kubelet: "", ordinary: "", "/var/usrlocal/bin/kubelet": ""})
		link(t, roots, "../var/usrlocal", "/usr/local")
		testtree.Must(t, ModelOf(roots, c.model).Label(c.program))
		if got := strings.TrimSuffix(rulesIn(roots), "\n"); got != c.want {
			t.Errorf("%s: %q", name, got)
		}
	}
}

func TestRulesFile(t *testing.T) {
	const debian = "/etc/selinux/default/contexts/files/file_contexts"
	for want, files := range map[string]testtree.Files{
		subs:             {contexts: ""},
		debian + ".subs": {"/etc/selinux/config": "# SELINUXTYPE=mls\nSELINUX=disabled\n SELINUXTYPE=default \r\n", contexts: "", debian: ""},
		"":               {"/etc/selinux/config": "SELINUXTYPE=mls\n", contexts: ""},
	} {
		if got := RulesFile(testtree.New(t, files)); got != want {
			t.Errorf("%q, want %q", got, want)
		}
	}
}

func TestNothingHappensWithoutSELinux(t *testing.T) {
	roots := testtree.New(t, testtree.Files{kubelet: "", stored: ""})
	m := ModelOf(roots, kubelet)
	testtree.Must(t, m.Label(stored))
	testtree.Must(t, Forget(roots, stored))
	if roots.Exists(settings) || labelIn(roots, stored) != "" || !m.Labels(stored) {
		t.Error("something was labelled")
	}
}
