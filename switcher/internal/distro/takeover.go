package distro

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/paths"
)

// loaderDropIn is the drop-in on openSUSE, beside the shell loader. Its name differs from dropIn, which marks the other layout.
const loaderDropIn = paths.AdminUnits + "/kubelet.service.d/zz-kubelet-switch-loader.conf"

// takeover is a drop-in that makes the unit start kubelet-switch's loader in place of a program, with the same arguments.
type takeover struct {
	dropIn  string
	program launch.Program
}

var besideLoader = takeover{loaderDropIn, launch.Program{Path: loader, Kind: launch.Loader}}

const dropInText = `# Written by kubelet-switch: the unit's own ExecStart, with the loader as its program.
# It follows changes to that line, once they pass the checks. To remove this drop-in: kubelet-switch uninstall
[Service]
ExecStart=
ExecStart=%s
`

// withoutLoader is the end of the drop-in. The paths are arguments of the script, and never part of it.
const withoutLoader = `# If kubelet-switch has been deleted, the distribution's kubelet starts.
ExecStartPre=-/bin/sh -c 'test -e "$$0" || ln -sfn "$$1" "$$0"' ` + ownLoader + " %s\n"

// withoutDropIn is a view of the tree without kubelet-switch's drop-in.
type withoutDropIn struct{ launch.Tree }

func (t withoutDropIn) List(dir string) ([]string, error) {
	names, err := t.Tree.List(dir)
	return slices.DeleteFunc(names, func(name string) bool { return path.Join(dir, name) == dropIn || path.Join(dir, name) == loaderDropIn }), err
}

func extraArguments(tree launch.Tree) string {
	if tree.Exists(debianArguments) && !tree.Exists(loaderDropIn) {
		return debianArguments
	}
	return sysconfigFile
}

func unitWithoutDropIn(tree launch.Tree) (launch.Unit, error) {
	return launch.ReadUnit(withoutDropIn{tree}, loader, extraArguments(tree))
}

// takenOverUnit reads the unit, with the arguments in the places that they were copied from.
func takenOverUnit(tree launch.Tree) (launch.Unit, error) {
	unit, err := launch.ReadUnit(tree, loader, extraArguments(tree))
	beneath, _ := unitWithoutDropIn(tree) // it reads a subset of the same files, so err covers it
	return unit.CopiedFrom(beneath), err
}

// text returns the drop-in's content, or a finding that says why none can be written.
func (t takeover) text(roots paths.Roots) ([]byte, finding.Finding) {
	unit, err := unitWithoutDropIn(roots)
	at := unit.Program().Source
	line, copied := unit.StartedBy(ownLoader)
	switch {
	case err != nil:
		return nil, finding.Config.Error(err.Error())
	case t.program.Kind == launch.Wrapper:
		return nil, t.foreign().At(at)
	case at.File == "":
		return nil, finding.Config.Error("there is no " + launch.UnitName + " with an ExecStart to take over").WithHint("install the distribution's kubelet and its unit first, and unmask it")
	case !copied:
		return nil, finding.Config.Error(launch.UnitName + " has several commands, or one whose program can't be distinguished from its arguments").At(at).
			WithHint("give it one ExecStart that begins with the kubelet's path, and make any other an ExecStartPre")
	case path.Ext(at.File) == ".conf" && path.Base(at.File) > path.Base(t.dropIn):
		return nil, finding.Config.Error("this drop-in sets ExecStart, and would override kubelet-switch's drop-in").At(at).WithHint("give it a name that sorts before " + path.Base(t.dropIn))
	}
	text := fmt.Appendf(nil, dropInText, line)
	if !strings.ContainsAny(t.program.Path, " \t\n\"'\\$%;") {
		text = fmt.Appendf(text, withoutLoader, t.program.Path)
	}
	return text, finding.Finding{}
}

func (t takeover) foreign() finding.Finding {
	return finding.Sysconfig.Error(launch.UnitName + " starts " + t.program.Path + ", which is not a kubelet but a wrapper, or a container tool, so this unit can't be taken over").
		WithHint("have ExecStart start the kubelet's own binary, and then run: kubelet-switch install")
}

// stale says how the unit's own ExecStart has changed since it was copied, and returns the drop-in that follows it.
func (t takeover) stale(roots paths.Roots) (renewed []byte, why finding.Finding) {
	beneath, _ := unitWithoutDropIn(roots) // it reads a subset of the same files, so err covers it
	unit, err := launch.ReadUnit(roots, loader, extraArguments(roots))
	if err == nil && beneath.Program().Source.File == "" {
		return nil, finding.Config.Error("the distribution's " + launch.UnitName + " is gone, so systemd can start no kubelet").Plain().
			WithHint("install the distribution's kubelet again")
	}
	if err != nil || unit.SameArguments(beneath) && t.program.Kind != launch.Wrapper {
		return nil, finding.Finding{}
	}
	why = finding.Config.Warning("the unit's own ExecStart has changed, and the kubelet has not been started with the new arguments yet").Plain().At(beneath.Program().Source)
	renewed, refusal := t.text(roots)
	if refusal.ID != "" {
		return nil, why.WithHint("they can't be copied; to see why, run: kubelet-switch install")
	}
	return renewed, why.WithHint("to apply them, with all checks and an undo: kubelet-switch restart")
}

func linkLoader(d edits.Disk, program string) []Step {
	target := path.Join("../..", program) // relative, so it also works in a tree
	if d.LinkTarget(ownLoader) == target {
		return nil
	}
	return []Step{{ownLoader, func() error { return d.Link(target, ownLoader) }}}
}
