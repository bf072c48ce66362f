package layout

import (
	"cmp"
	"errors"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/sysconfig"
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

func (openSUSE) Path(m kubever.Minor) string { return loader + m.String() }

func (openSUSE) SelectionFile() string { return sysconfigFile }

func (l openSUSE) Selects(data []byte, env Env) (kubever.Minor, finding.Finding) {
	selected, err := sysconfig.Selected(data, env)
	return selected, l.fault(err)
}

func (l openSUSE) Select(data []byte, minor kubever.Minor) ([]byte, finding.Finding) {
	edited, err := sysconfig.Set(data, minor)
	return edited, l.fault(err)
}

func (l openSUSE) fault(err error) finding.Finding {
	if err == nil {
		return finding.Finding{}
	}
	f := Unreadable(l, err)
	if e, ok := errors.AsType[*sysconfig.Error](err); ok {
		f.Message, f.Line = e.Cause, e.Line
		if e.Editable {
			f.Hint = "select a kubelet: kubelet-switch use VERSION"
		}
	}
	return f
}

func kubeletPackage(m kubever.Minor) string {
	return "kubernetes" + cmp.Or(m.String(), "1.X") + "-kubelet"
}

func (openSUSE) Command(task Task, m kubever.Minor) string {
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

func (l openSUSE) Kubelets(roots paths.Roots) (inventory.Kubelets, error) {
	names, err := roots.List(binDir)
	if err != nil {
		return nil, err
	}
	var kubelets inventory.Kubelets
	for _, name := range names {
		if m, ok := kubever.FromName(name); ok {
			kubelets = append(kubelets, inventory.Stat(roots, m, l.Path(m)))
		}
	}
	slices.SortFunc(kubelets, func(a, b inventory.Kubelet) int { return a.Minor.Compare(b.Minor) })
	return kubelets, nil
}
