package distro

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

const (
	// dropIn sorts after those of kubeadm, and after the override.conf of systemctl edit.
	dropIn          = paths.AdminUnits + "/kubelet.service.d/zz-kubelet-switch.conf"
	ownLoader       = "/etc/kubelet-switch/kubelet"
	ownSelection    = "/etc/kubelet-switch/selection"
	debianArguments = "/etc/default/kubelet"
)

// adopted is the layout of any node whose unit starts a single kubelet binary. A drop-in makes the unit start
// kubelet-switch's loader with the same arguments. The loader runs only stored builds, so the distribution's kubelet is
// only a candidate for a switch.
type adopted struct {
	// program is what the unit starts without kubelet-switch's drop-in.
	program launch.Program
	tool    tool
}

func adopt(roots paths.Roots) adopted {
	unit, _ := unitWithoutDropIn(roots) // Unit reports the error
	program := launch.Identify(roots, cmp.Or(unit.Program().Text, loader), loader)
	resolved, _ := roots.Resolve(program.Path)
	start := head(roots, program.Path)
	selects, _ := regexp.Match(sysconfig.Key+`\b`, start) // \b because many wrappers use KUBELET_VERSION
	switch {
	case program.Kind == launch.Loader && (selects || !binaries.IsWrapper(start)):
	case !strings.Contains(path.Base(resolved), "kubelet"), binaries.IsWrapper(start):
		program.Kind = launch.Wrapper
	case program.Kind == launch.Wrapper && strings.HasPrefix(string(start), "\x7fELF"):
		program.Kind = launch.Kubelet // such as kubelet-v1.33.4
	}
	return adopted{program, toolOf(roots, program.Path)}
}

func (adopted) Unit(tree launch.Tree) (launch.Unit, error) { return takenOverUnit(tree) }

func (l adopted) takeover() takeover { return takeover{dropIn, l.program} }

func (adopted) Loader() string { return ownLoader }

func (l adopted) Path(version.Minor) string { return l.program.Path }

func (adopted) SelectionFile() string { return ownSelection }

func (l adopted) Selects(data []byte, _ Env) (version.Build, finding.Finding) {
	selected, err := sysconfig.Selection(data, sysconfig.NoEnv)
	if err == nil && selected.Pin == "" {
		cause := fmt.Sprintf("%s is %s, and %s names no stored kubelet of that minor", sysconfig.Key, selected, sysconfig.PinKey)
		return version.Build{}, fault(l, &sysconfig.Error{Cause: cause, Editable: true})
	}
	return selected, fault(l, err)
}

func (l adopted) Select(data []byte, b version.Build) ([]byte, finding.Finding) {
	edited, err := sysconfig.Select(data, b)
	return edited, fault(l, err)
}

func (l adopted) Command(task Task, m version.Minor) string {
	minor := cmp.Or(m.String(), "1.X")
	add := "kubelet-switch add " + minor
	// The Kubernetes project has a package repository for each minor, and its guide has the packages held.
	repository := "change the package repository to the one for v" + minor + ", refresh it, and run: "
	native := map[tool]map[Task]string{
		apt:    {InstallKubelet: repository + "apt-mark unhold kubelet && apt install 'kubelet=" + minor + ".*' && apt-mark hold kubelet", ReinstallKubelet: "apt reinstall --allow-change-held-packages kubelet"},
		dnf:    {InstallKubelet: repository + "dnf install --disableexcludes=kubernetes 'kubelet-" + minor + ".*'", ReinstallKubelet: "dnf reinstall --disableexcludes=kubernetes kubelet"},
		zypper: {InstallKubelet: repository + "zypper install 'kubelet-" + minor + ".*'", ReinstallKubelet: "zypper install --force kubelet"},
	}[l.tool][task]
	switch {
	case task == InstallKubeadm && l.tool == extension:
		return "add the system extension that has it: kubelet-switch add FILE"
	case task == InstallKubeadm:
		return "install its package"
	case task != InstallKubelet && task != ReinstallKubelet:
		return ""
	case native == "" && l.tool == extension:
		return add + ", or from a system extension: kubelet-switch add kubernetes-" + minor + ".raw"
	case native == "":
		return add
	case task == InstallKubelet && l.program.Kind == launch.Kubelet:
		return add + ", or " + native
	}
	return native
}

func (l adopted) Kubelets(roots paths.Roots) (binaries.Kubelets, error) {
	if l.program.Kind == launch.Wrapper || !roots.Exists(l.program.Path) {
		return nil, nil
	}
	k := binaries.Stat(roots, version.Minor{}, l.program.Path)
	k.Source = binaries.FromSystem
	return binaries.Kubelets{k}, nil
}

func (l adopted) Control(roots paths.Roots, program launch.Program) Control {
	beneath, _ := unitWithoutDropIn(roots) // Unit reports the error
	at := beneath.Program().Source
	if program.Path == ownLoader && (program.Kind == launch.Loader || roots.Exists(dropIn)) && !FromImage(roots) {
		c := Control{Pins: true, DropIn: dropIn, Bypassed: !isShim(roots, onPath(roots))}
		c.Renewed, c.Stale = l.takeover().stale(roots)
		return c
	}
	c := Control{Own: true}
	switch l.program.Kind {
	case launch.Wrapper:
		c.Refusal = l.takeover().foreign().At(at)
	case launch.Missing:
		c.Refusal = finding.NotInstalled.Error(launch.UnitName + " has no kubelet to start: " + l.program.Path + " is not there, or can't be run").
			At(at).WithHint("install the distribution's kubelet and its unit, and then run: kubelet-switch install")
	}
	return c
}

func fault(l Names, err error) finding.Finding {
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

// An adopted node has no supported OS snapshots, no package that overwrites the selection, and no packaged hooks.
func (adopted) Hooks() []Hook                       { return nil }
func (adopted) Overwriters(paths.Roots) Overwriters { return nil }
func (adopted) BootedSnapshot() uint64              { return 0 }
func (adopted) PendingSnapshot() *Pending           { return nil }
