package launch

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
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
				if c.file[a.Place(i).Offset] != a.Text[i] {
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
		{"BOM, CRLF, continued", testtree.Files{vendor: "\ufeff[Service]\r\nExecStart = /k \\\r\n# -x \\\r\n -a\r\n"}, "-a@kubelet.service:4"},
		{"quotes, escapes, specifiers", testtree.Files{vendor: command(`"a b"\x41\s%n%%$$`)}, "a bA kubelet.service%$@kubelet.service:3"},
		{"argv[0]", testtree.Files{vendor: unit("ExecStart=-@/k name -a")}, "-a@kubelet.service:2"},
		{"split and unsplit", testtree.Files{vendor: unit(`Environment="A=a b" B=c`, "ExecStart=/k $A $NONE ${A} x${B}")},
			"a@kubelet.service:2|b@kubelet.service:2|a b@kubelet.service:2|xc@kubelet.service:3"},
		{"a file beats Environment", testtree.Files{vendor: unit("EnvironmentFile=/d/*.env", "Environment=A=-a", "ExecStart=/k $A"), "/d/1.env": "A=-b", "/d/2.env": "A=-c", "/d/3": "A=-d"}, "-c@2.env:1"},
		{"a name with no dash has no prefix", testtree.Files{vendor: command("-a"), paths.AdminUnits + "/kubelet-.service.d/1.conf": command("-b")}, "-a@kubelet.service:3"},
		{"all services", testtree.Files{vendor: command("$A"), paths.AdminUnits + "/service.d/1.conf": unit("Environment=A=-a")}, "-a@1.conf:2"},
		{"an alias, and its prefix", testtree.Files{
			admin: "-> k8s-node.service", paths.AdminUnits + "/k8s-node.service": command("$A $B $C"), admin + ".d/3.conf": unit("Environment=C=-c"),
			paths.AdminUnits + "/k8s-node.service.d/1.conf": unit("Environment=A=-a"), paths.VendorUnits + "/k8s-.service.d/2.conf": unit("Environment=B=-b"),
		}, "-a@1.conf:2|-b@2.conf:2|-c@3.conf:2"},
		{"oneshot", testtree.Files{vendor: unit("Type=oneshot", "ExecStart=/a -a ; /kubelet -k \\; ';'", "ExecStart=/b -b")}, "-k@kubelet.service:3|;@kubelet.service:3|;@kubelet.service:3"},
		{"no variables after a colon", testtree.Files{vendor: unit("Environment=A=-a", "ExecStart=:/k $A")}, "$A@kubelet.service:3"},
		{"unset", testtree.Files{vendor: unit("UnsetEnvironment=C", "UnsetEnvironment=", "UnsetEnvironment=A B=-x D=-d", "EnvironmentFile=/e", "ExecStart=/k $A $B $C $D"), "/e": "A=-a\nB=-b\nC=-c\nD=-d"}, "-b@e:2|-c@e:3"},
		{"a continued Environment", testtree.Files{vendor: unit(`Environment="A=-a \`, `  -b" "B=-x`, "ExecStart=/k $A $B")}, "-a@kubelet.service:2|-b@kubelet.service:3"},
		{"a relative file is ignored", testtree.Files{vendor: unit("EnvironmentFile=e", "ExecStart=/k $A"), "/e": "A=-a"}, ""},
		{"a pattern in a folder", testtree.Files{vendor: unit("EnvironmentFile=/d/*/e", "ExecStart=/k $A"), "/d/1/e": "A=-a"}, "-a@e:1"},
		{"resets", testtree.Files{vendor: unit("EnvironmentFile=/e", "Environment=B=-b", "EnvironmentFile=", "Environment=", "ExecStart=/k $A $B"), "/e": "A=-a"}, ""},
	} {
		if l := resolve(t, c.files); placed(l.Args) != c.want || len(l.Problems) > 0 {
			t.Errorf("%s: got %s %v, want %s", c.name, placed(l.Args), l.Problems, c.want)
		}
	}
}

func TestProblems(t *testing.T) {
	const start = "\nExecStart=/k"
	for lines, want := range map[string]string{
		"EnvironmentFile=-/e" + start: "", "EnvironmentFile=/e" + start: "environment file", "EnvironmentFile=-/e*" + start: "", "EnvironmentFile=/e*" + start: "environment file",
		"ExecStart=/k --config /c": "/c can't be read", "ExecStart=/k --config-dir=/d": "/d, which does not exist",
		"EnvironmentFile=-/big" + start: "larger than 1 MiB",
		"Restart=always":                "no ExecStart", start + start: "more than one", start + " ;": "", start + ` "a`: "never closed",
		"Type=oneshot" + start + start: "", "Type=oneshot\nRestart=always" + start: "Restart=always",
		"WorkingDirectory=/none" + start: "not a folder", "WorkingDirectory=-/none" + start: "", "WorkingDirectory=~/x" + start: "not an absolute", "WorkingDirectory=-x" + start: "",
		"Environment=A=" + strings.Repeat("a", maxWord) + start:                                        "128 KiB",
		"Environment=A=" + strings.Repeat("a", maxWord/2) + start + strings.Repeat(" $A", 1000):        "2 MiB",
		"Environment=A=" + strings.Repeat("a", maxWord/2) + start + " " + strings.Repeat("${A}", 1000): "128 KiB",
	} {
		files := testtree.Files{vendor: "[Service]\n" + lines}
		if strings.Contains(lines, "/big") {
			files["/big"] = strings.Repeat("\n", paths.MaxFile+1)
		}
		got := resolve(t, files).Problems
		if len(got) != min(1, len(want)) || want != "" && !strings.Contains(got[0].Message, want) {
			t.Errorf("%.60q: got %v", lines, got)
		}
	}
}

func TestRelativePaths(t *testing.T) {
	for dir, want := range map[string]string{"": "/", "/w/": "/w", "-/w": "/w", "-/none": "/", "~": "/root", "-~": "/root", "%h": "/root"} {
		l := resolve(t, testtree.Files{
			vendor:                      "[Service]\nWorkingDirectory=" + dir + "\nExecStart=/k --config=k/c --config-dir=./d --root-dir=r --kubeconfig=/a",
			path.Join(want, "k/c"):      "staticPodPath: pods\n",
			path.Join(want, "d/1.conf"): "podLogsDir: logs\n",
		})
		got := []string{l.Path("root-dir", "", ""), l.Path("", "staticPodPath", ""), l.Path("", "podLogsDir", ""), l.Path("kubeconfig", "", ""), l.Path("cert-dir", "", "/f")}
		if !slices.Equal(got, []string{path.Join(want, "r"), path.Join(want, "k/pods"), path.Join(want, "logs"), "/a", "/f"}) || len(l.Problems) > 0 {
			t.Errorf("%q: got %v %v", dir, got, l.Problems)
		}
	}
}

func TestStandalone(t *testing.T) {
	for unit, want := range map[string]bool{
		"": true, "ExecStart=\nExecStart=/k --kubeconfig=/c": false, "[Unit]\nConditionPathExists=/c": false, "[Unit]\nConditionPathExists=!/c": true,
		"[Unit]\nConditionPathExists=|/c\nConditionPathExists=|/usr": true, "[Unit]\nConditionPathExists=/c\nConditionPathExists=": true,
	} {
		if got := resolve(t, testtree.Files{vendor: "[Service]\nExecStart=/k\n" + unit}).Standalone; got != want {
			t.Errorf("%q: got %t", unit, got)
		}
	}
}

func TestDropInFolderIsWalkedAsTheKubeletDoes(t *testing.T) {
	for dir, want := range map[string]string{"/d": "/d/a.conf/1.conf /d/file.conf", "/d/link": "", "/d/link/": "/d/link/2.conf", "/other/2.conf": "/other/2.conf"} {
		var got []string
		for _, c := range resolve(t, testtree.Files{
			vendor: "[Service]\nExecStart=/k --config-dir=" + dir, "/d/a.conf/1.conf": "", "/other/2.conf": "", "/d/link": "-> /other", "/d/file.conf": "-> /other/2.conf",
		}).Configs {
			got = append(got, c.Path)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %v", dir, got)
		}
	}
}

func TestDropInsAreMergePatches(t *testing.T) {
	for dropIns, want := range map[string]string{
		"": "1 [x=1 y=2]", "a: {b: {x: null}}": "unset [y=2]", "a: {b: ~}": "unset []", "a:": "unset []", "a: {b: {}}": "1 [x=1 y=2]",
		"a: null|a: {b: {y: 3}}": "unset [y=3]", "a: {b: {x: null}}|a: {b: {x: 4}}": "4 [y=2 x=4]",
		"m: &m {x: 5, y: 6}\na: {b: {<<: *m, y: 7}}": "5 [x=5 y=7]", "a: {b: {x: 8}}\na: {b: {y: 9}}": "1 [x=1 y=9]",
	} {
		l := Launch{Configs: []Config{ParseConfig("c", []byte("a: {b: {x: 1, y: 2}}"), false)}}
		for text := range strings.SplitSeq(dropIns, "|") {
			l.Configs = append(l.Configs, ParseConfig("d", []byte(text), true))
		}
		var entries []string
		for _, s := range l.Map("", "", "a.b") {
			entries = append(entries, s.Key+"="+s.Value)
		}
		if got := fmt.Sprint(l.Get("", "a.b.x").Or("unset"), " ", entries); got != want {
			t.Errorf("%q: got %s, want %s", dropIns, got, want)
		}
	}
}

func TestConfigLimits(t *testing.T) {
	nested := func(open, shut string, n int) string {
		return "\na: " + strings.Repeat(open, n) + "1" + strings.Repeat(shut, n)
	}
	var indented string
	for i := range 1000 {
		indented += strings.Repeat(" ", i) + "a:\n"
	}
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	for config, want := range map[string]string{
		nested("{a: ", "}", maxDepth-1): "", nested("{a: ", "}", maxDepth): "2 32 levels", nested("{a: ", "}", 3000): "2 32 levels",
		nested("[", "]", 3000): "2 32 levels", nested("[", "]", 400000): "2 32 levels", nested("[", "", 400000): "2 32 levels", indented: "33 32 levels",
		"a:\n" + strings.Repeat("- ", 3000): "2 32 levels", "a: 1\nb: &b {c: *b}": "2 32 levels", bomb: "4 aliases",
		"a: &a " + strings.Repeat("x", 600000) + "\nb: [*a, *a]": "2 aliases", "? " + strings.Repeat("x", 600) + "\n: {a: 1}": "2 512 bytes",
	} {
		l := resolve(t, testtree.Files{vendor: "[Service]\nExecStart=/k --config=/c", "/c": config})
		line, words, _ := strings.Cut(want, " ")
		if len(l.Problems)+len(l.Configs) != 1 || len(l.Problems) != min(1, len(want)) ||
			want != "" && (l.Problems[0].String() != "/c:"+line || !strings.Contains(l.Problems[0].Message, words)) {
			t.Errorf("%.40q: got %v, want %s", config, l.Problems, want)
		}
	}
}

func TestLinesThroughVariables(t *testing.T) {
	l := resolve(t, testtree.Files{vendor: "[Service]\nEnvironmentFile=/e\nExecStart=/k --port=${P} \\\n --node-labels=a=1,${L},d=4", "/e": "P=1\nL=b=2,\\\nc=3\n"})
	got := fmt.Sprint(l.Get("port", "").Source)
	for _, s := range l.WithoutEntries("node-labels", map[string]bool{"b": true}).FlagEntries("node-labels", "=") {
		got += " " + s.Key + "@" + path.Base(s.Source.String())
	}
	if got != "/e:1 a@kubelet.service:4 c@e:3 d@kubelet.service:4" {
		t.Errorf("got %s", got)
	}
}

func TestSettings(t *testing.T) {
	l := resolve(t, testtree.Files{
		vendor:          "[Service]\nExecStart=/k --config=/c --config-dir /d --max-pods=1 --max_pods 2 --fail-swap-on --kube-reserved=pid=9 --feature-gates=A=false",
		"/c":            "maxPods: 3\nport: 1\nlist: [a, b]\nempty:\nkubeReserved: {cpu: 1}\nsystemReserved:\n  cpu: &n 1\n  pid: *n\nfeatureGates: {A: true}\n",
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
		{show(l.Gates()["A"]...), "A=true@c:9 A=false@kubelet.service:2"},
		{show(l.Gate("A")), "A=false@kubelet.service:2"},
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
	var disk unitReader
	disk.parse("u", []byte("[Service]\nEnvironment=A=1\nExecStart=/k %H"))
	for loaded, want := range map[string]bool{
		"Environment=A=1 PATH=/bin\nExecStart=/k host": false, "Environment=A=2\nExecStart=/k host": true,
		"Environment=A=1\nExecStart=/k": true, "Environment=A=1\nExecStart=/k host\nEnvironmentFile=/e": true,
		"Environment=A=1\nExecStart=/k host\nWorkingDirectory=/w": true, "Environment=A=1\nExecStart=/k host\nUnsetEnvironment=A": true,
	} {
		var u unitReader
		u.parse("", []byte("[Service]\n"+loaded))
		if located, stale := u.Locate(disk.Unit); stale != want || located.Commands[0].Words[0].Source.String() != "u:3" {
			t.Errorf("%q: stale %t, at %s", loaded, stale, located.Commands[0].Words[0].Source)
		}
	}
}
