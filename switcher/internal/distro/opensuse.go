package distro

import (
	"bytes"
	"cmp"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

const (
	binDir        = "/usr/bin"
	loader        = "/usr/bin/kubelet"
	sysconfigFile = "/etc/sysconfig/kubelet"
)

// openSUSE has its kubelets side by side as /usr/bin/kubelet1.X. /usr/bin/kubelet runs the one that
// KUBELET_VER names.
type openSUSE struct{}

func (openSUSE) Loader() string { return loader }

func (openSUSE) Path(m version.Minor) string { return loader + m.String() }

func (openSUSE) SelectionFile() string { return sysconfigFile }

func (l openSUSE) Selects(data []byte, env Env) (version.Build, finding.Finding) {
	selected, err := sysconfig.Selection(data, env)
	return selected, fault(l, err)
}

func (l openSUSE) Select(data []byte, b version.Build) ([]byte, finding.Finding) {
	edited, err := sysconfig.Select(data, b)
	return edited, fault(l, err)
}

func (openSUSE) Unit(tree launch.Tree) (launch.Unit, error) {
	if tree.Exists(loaderDropIn) {
		return takenOverUnit(tree)
	}
	return launch.ReadUnit(tree, loader, sysconfigFile)
}

// Control recognizes openSUSE's own loader, which can't start a stored build, because it is a script.
func (openSUSE) Control(roots paths.Roots, program launch.Program) Control {
	if program.Kind != launch.Loader {
		program.Path = loader
	}
	c := Control{Pins: !isScript(roots, program.Path)}
	if roots.Exists(loaderDropIn) {
		c.DropIn = loaderDropIn
		c.Renewed, c.Stale = besideLoader.stale(roots)
	}
	return c
}

func isScript(roots paths.Roots, file string) bool {
	return bytes.HasPrefix(head(roots, file), []byte("#!"))
}

func (openSUSE) Places(paths.Roots) []string { return []string{paths.Program} }

func kubeletPackage(m version.Minor) string {
	return "kubernetes" + cmp.Or(m.String(), "1.X") + "-kubelet"
}

func (openSUSE) Command(task Task, m version.Minor) string {
	return map[Task]string{
		InstallKubelet:    "zypper install " + kubeletPackage(m),
		ReinstallKubelet:  "zypper install --force " + kubeletPackage(m),
		AddToSnapshot:     "transactional-update --continue pkg install " + kubeletPackage(m),
		DropSnapshot:      "transactional-update rollback",
		InstallOnReadOnly: "transactional-update pkg install kubelet-switch kubelet-switch-loader",
	}[task]
}

func (openSUSE) Hooks() []Hook {
	return []Hook{
		{"zypp", "/usr/lib/zypp/plugins/commit/kubelet-switch", "/usr/bin/zypper"},
		{"tukit", "/usr/lib/tukit/plugins/kubelet-switch", "/usr/sbin/tukit"},
		{"health-checker", "/usr/libexec/health-checker/kubelet-switch", "/usr/sbin/health-checker"},
		{"apply.conf", "/usr/lib/tmpfiles.d/kubelet-switch.conf", "/usr/sbin/transactional-update"},
	}
}

func (l openSUSE) Kubelets(roots paths.Roots) (binaries.Kubelets, error) {
	names, err := roots.List(binDir)
	if err != nil {
		return nil, err
	}
	var kubelets binaries.Kubelets
	for _, name := range names {
		if m, ok := version.FromName(name); ok {
			kubelets = append(kubelets, binaries.Stat(roots, m, l.Path(m)))
		}
	}
	slices.SortFunc(kubelets, func(a, b binaries.Kubelet) int { return a.Minor.Compare(b.Minor) })
	return kubelets, nil
}
