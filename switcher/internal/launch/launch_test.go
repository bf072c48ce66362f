package launch

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/testtree"
)

const (
	vendor = paths.VendorUnits + "/kubelet.service"
	admin  = paths.AdminUnits + "/kubelet.service"
)

func resolve(t *testing.T, files testtree.Files) Launch {
	t.Helper()
	roots := testtree.New(t, files)
	unit, err := ReadUnit(roots, testtree.Loader, testtree.Sysconfig)
	testtree.Must(t, err)
	return Resolve(roots, unit)
}

func placed(args []Arg) string {
	var out []string
	for _, a := range args {
		out = append(out, fmt.Sprintf("%s@%s:%d", a.Text, path.Base(a.Source.File), a.Source.Line))
	}
	return strings.Join(out, "|")
}

func TestEnvironmentFile(t *testing.T) {
	for _, c := range []struct{ name, file, want string }{
		{"bare", "A=-a  -b \n", "-a@e:1|-b@e:1"},
		{"last wins", "A=-a\n\nA='-b'", "-b@e:3"},
		{"comments", "# A=-x\n; A=-y\nA=-a\n  #A=-z\n", "-a@e:3"},
		{"a comment after the value stays", "A=-a # b\n", "-a@e:1|#@e:1|b@e:1"},
		{"export is ignored", "A=-a\nexport A=-b\n", "-a@e:1"},
		{"spaces round =", " A = \"-a\" \n", "-a@e:1"},
		{"CRLF", "B=1\r\nA=\"-a\"\r\n", "-a@e:2"},
		{"a BOM spoils only the first name", "\ufeffB=1\nA=-a\n", "-a@e:2"},
		{"a BOM before our name", "\ufeffA=-a\n", ""},
		{"continued", "A=-a \\\n  -b\n", "-a@e:1|-b@e:2"},
		{"continued in quotes", "A=\"-a \\\n-b\n-c\"\n", "-a@e:1|-b@e:2|-c@e:3"},
		{"inner quotes", `A="-a='x y' -b=\"z w\""`, "-a=x y@e:1|-b=z w@e:1"},
		{"nothing is expanded", "B=1\nA=\"$B ${B}\"\n", "$B@e:2|${B}@e:2"},
		{"an open quote takes the rest", "A=\"-a\nB=1\n", "-a@e:1|B=1@e:2"},
		{"a last backslash", "A=-a\\", "-a@e:1"},
		{"empty", "A=\n", ""},
	} {
		l := resolve(t, testtree.Files{vendor: "[Service]\nEnvironmentFile=/e\nExecStart=/k $A\n", "/e": c.file})
		if got := placed(l.Args); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
		for _, a := range l.Args {
			for i := range len(a.Text) {
				if c.file[a.Offsets[i]] != a.Text[i] {
					t.Errorf("%s: byte %d of %q is not at its offset", c.name, i, a.Text)
				}
			}
		}
	}
}

func TestUnit(t *testing.T) {
	unit := func(lines ...string) string { return "[Service]\n" + strings.Join(lines, "\n") }
	command := func(arg string) string { return unit("ExecStart=", "ExecStart=/k "+arg) }
	for _, c := range []struct {
		name  string
		files testtree.Files
		want  string
	}{
		{"kubeadm's convention", testtree.Files{paths.KubeadmFlags: "KUBELET_KUBEADM_ARGS=-a", testtree.Sysconfig: "\nKUBELET_EXTRA_ARGS=-b"},
			"--kubeconfig=/etc/kubernetes/kubelet.conf@.:0|-a@kubeadm-flags.env:1|-b@kubelet:2"},
		{"the admin's unit wins", testtree.Files{vendor: command("-a"), admin: command("-b")}, "-b@kubelet.service:3"},
		{"drop-ins go by name", testtree.Files{admin + ".d/1.conf": command("-a"), vendor + ".d/2.conf": command("-b"), admin + ".d/3.conf~": command("-c")}, "-b@2.conf:3"},
		{"a drop-in of one name wins", testtree.Files{admin + ".d/1.conf": command("-a"), vendor + ".d/1.conf": command("-b")}, "-a@1.conf:3"},
		{"a masked drop-in", testtree.Files{vendor: command("-a"), vendor + ".d/1.conf": command("-b"), admin + ".d/1.conf": "-> /dev/null"}, "-a@kubelet.service:3"},
		{"another section", testtree.Files{vendor: command("-a") + "\n[Install]\nExecStart=/k -b\n"}, "-a@kubelet.service:3"},
		{"BOM, CRLF, continued", testtree.Files{vendor: "\ufeff[Service]\r\nExecStart = /k \\\r\n# -x \\\r\n -a\r\n"}, "-a@kubelet.service:2"},
		{"quotes, escapes, specifiers", testtree.Files{vendor: command(`"a b"\x41\s%n%%$$`)}, "a bA kubelet.service%$@kubelet.service:3"},
		{"argv[0]", testtree.Files{vendor: unit("ExecStart=-@/k name -a")}, "-a@kubelet.service:2"},
		{"split and unsplit", testtree.Files{vendor: unit(`Environment="A=a b" B=c`, "ExecStart=/k $A $NONE ${A} x${B}")},
			"a@kubelet.service:2|b@kubelet.service:2|a b@kubelet.service:2|xc@kubelet.service:3"},
		{"a file beats Environment", testtree.Files{vendor: unit("EnvironmentFile=/d/*.env", "Environment=A=-a", "ExecStart=/k $A"), "/d/1.env": "A=-b", "/d/2.env": "A=-c", "/d/3": "A=-d"}, "-c@2.env:1"},
		{"resets", testtree.Files{vendor: unit("EnvironmentFile=/e", "Environment=B=-b", "EnvironmentFile=", "Environment=", "ExecStart=/k $A $B"), "/e": "A=-a"}, ""},
	} {
		if l := resolve(t, c.files); placed(l.Args) != c.want || len(l.Problems) > 0 {
			t.Errorf("%s: got %s %v, want %s", c.name, placed(l.Args), l.Problems, c.want)
		}
	}
}

func TestMissingFiles(t *testing.T) {
	for line, problem := range map[string]string{
		"EnvironmentFile=-/e": "", "EnvironmentFile=/e": "environment file", "EnvironmentFile=-/e*": "", "EnvironmentFile=/e*": "environment file",
		"ExecStart=/k --config /c": "/c can't be read", "ExecStart=/k --config-dir=/d": "/d, which does not exist",
	} {
		got := resolve(t, testtree.Files{vendor: "[Service]\n" + line}).Problems
		if len(got) != min(1, len(problem)) || problem != "" && !strings.Contains(got[0].Message, problem) {
			t.Errorf("%s: got %v", line, got)
		}
	}
}

func TestSettings(t *testing.T) {
	l := resolve(t, testtree.Files{
		vendor:          "[Service]\nExecStart=/k --config=/c --config-dir /d --max-pods=1 --max_pods 2 --fail-swap-on --kube-reserved=pid=9 --feature-gates=A=false",
		"/c":            "maxPods: 3\nport: 1\nlist: [a, b]\nempty:\nkubeReserved: {cpu: 1}\nsystemReserved:\n  cpu: &n 1\n  pid: *n\nfeatureGates: {A: true}\nloop: &l {again: *l}\n",
		"/d/1.conf":     "port: 2\n",
		"/d/2/sub.conf": "port: 3\nsystemReserved: {cpu: 2}\n",
		"/d/3.yaml":     "port: 4\n",
	})
	show := func(settings ...Setting) (text string) {
		for _, s := range settings {
			text += fmt.Sprintf("%s=%s@%s:%d ", s.Key, s.Or("unset"), path.Base(s.Source.File), s.Source.Line)
		}
		return strings.TrimSpace(text)
	}
	for _, c := range [][2]string{
		{show(l.Get("max-pods", "maxPods")), "=2@kubelet.service:2"},
		{show(l.Get("port", "port")), "=3@sub.conf:1"},
		{show(l.Get("", "list")), "=a,b@c:3"},
		{show(l.Get("", "empty")), "=unset@.:0"},
		{show(l.Map("kube-reserved", "=", "kubeReserved")...), "pid=9@kubelet.service:2"},
		{show(l.Map("system-reserved", "=", "systemReserved")...), "pid=1@c:8 cpu=2@sub.conf:2"},
		{show(l.Gate("A")...), "A=true@c:9 A=false@kubelet.service:2"},
		{fmt.Sprint(l.Get("fail-swap-on", "").Bool(false), Setting{Value: "No", Set: true}.Bool(true)), "true false"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestWithoutKeepsLinesAndTheOriginal(t *testing.T) {
	c := ParseConfig("/c", []byte("a:\n  b: 1\n  bb: 2\nb: 3\n"), false)
	less := c.Without("a.b")
	if f, _ := less.Field("a.bb"); f.Source.Line != 3 || len(c.Fields()) != 4 || !slices.Equal(strings.Fields(string(less.Data)), []string{"a:", "bb:", "2", "b:", "3"}) {
		t.Errorf("line %d, data %q", f.Source.Line, less.Data)
	}
}

func TestLocate(t *testing.T) {
	var disk Unit
	disk.parse("u", "[Service]\nEnvironment=A=1\nExecStart=/k %H")
	for loaded, want := range map[string]bool{
		"Environment=A=1 PATH=/bin\nExecStart=/k host": false, "Environment=A=2\nExecStart=/k host": true,
		"Environment=A=1\nExecStart=/k": true, "Environment=A=1\nExecStart=/k host\nEnvironmentFile=/e": true,
	} {
		var u Unit
		u.parse("", "[Service]\n"+loaded)
		if located, stale := u.Locate(disk); stale != want || located.Command[0].Source.String() != "u:3" {
			t.Errorf("%q: stale %t, at %s", loaded, stale, located.Command[0].Source)
		}
	}
}
