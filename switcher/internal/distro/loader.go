package distro

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// savedLoader is where openSUSE's own loader is saved, so that uninstall can restore it.
const savedLoader = "/usr/lib/kubelet-switch/kubelet.orig"

func loaderInstalled(d edits.Disk) bool {
	return path.Base(d.LinkTarget(loader)) == path.Base(paths.Program)
}

func (openSUSE) InstallLoader(ctx context.Context, d edits.Disk, s Selection, ask binaries.Asker) ([]Step, []finding.Finding) {
	if loaderInstalled(d) {
		return nil, nil
	}
	link := Step{loader, func() error { return d.Link(path.Base(paths.Program), loader) }}
	if !d.Has(loader) {
		return []Step{link}, nil
	}
	if data, _ := d.Read(sysconfigFile); !d.Has(loaderDropIn) && Pin(data).Minor == s.Build.Minor && !s.Build.IsZero() && Pin(data).Pin != s.Without.Version && s.Without.Version != "" {
		return nil, []finding.Finding{finding.Sysconfig.Error(fmt.Sprintf("%s starts kubelet %s, and the new loader would start %s from the store", loader, s.Without.Version, Pin(data))).
			At(finding.Source{File: sysconfigFile}).WithHint("remove the line that sets " + sysconfig.PinKey)}
	}
	if found := disagreement(ctx, d, s, ask); found != nil {
		return nil, found
	}
	return []Step{{savedLoader, func() error { return d.Copy(loader, savedLoader) }}, link}, nil
}

// disagreement returns a refusal if the new loader would start a different kubelet than the old one.
func disagreement(ctx context.Context, d edits.Disk, s Selection, ask binaries.Asker) []finding.Finding {
	var old string
	script, _ := d.Roots.Read(loader) // fails for a real kubelet, which is too large
	if strings.HasPrefix(string(script), "#!") && strings.Contains(string(script), sysconfig.Key) {
		data, _ := d.Read(sysconfigFile)
		value, known := sysconfig.ShellValue(data, s.Env)
		if !known && s.Build.Minor.IsZero() {
			return []finding.Finding{s.Unselected}
		}
		if d.Roots.Exists(loader + value) {
			old = value
		}
	} else {
		program, _ := d.Roots.Resolve(loader)
		reported, err := ask(ctx, program)
		if errors.Is(err, binaries.ErrNoAnswer) || errors.Is(err, headroom.ErrShort) {
			hint := binaries.BusyHint
			if errors.Is(err, headroom.ErrShort) {
				hint = headroom.Hint
			}
			return []finding.Finding{finding.Binary.Error(loader + " " + err.Error() + ", so the kubelet that it starts is not known").WithHint(hint)}
		}
		v, _ := version.Parse(reported)
		old = v.Minor.String()
	}
	picks := "none"
	if s.Usable {
		picks = s.Build.Minor.String()
	}
	// If the old loader starts no kubelet, the new one can't be worse.
	if old == "" || old == picks {
		return nil
	}
	return []finding.Finding{finding.Sysconfig.Error(fmt.Sprintf("%s starts kubelet %s, and the new loader would start %s", loader, old, picks)).
		At(finding.Source{File: sysconfigFile}).WithHint(fmt.Sprintf("make sure that %s%s is installed, and that the file says %s=%[2]s", loader, old, sysconfig.Key))}
}

func (l openSUSE) RemoveLoader(d edits.Disk, s Selection) (steps []Step, found []finding.Finding) {
	ours, saved := loaderInstalled(d), d.Has(savedLoader)
	if ours && !saved {
		return nil, []finding.Finding{finding.Config.Error("there is no previous loader to restore, and without " + loader + " no kubelet starts").
			WithHint("install openSUSE's in its place: zypper install " + kubeletPackage(s.Build.Minor) + "-common")}
	}
	if found := wouldChange(l, s); (ours || d.Has(loaderDropIn)) && s.Usable && found != nil {
		return nil, found
	}
	// The old loader must read the same kubelet from the file as kubelet-switch's loader does.
	data, _ := d.Read(sysconfigFile)
	value, _ := sysconfig.ShellValue(data, s.Env)
	if ours && !s.Build.Minor.IsZero() && value != s.Build.Minor.String() {
		steps = append(steps, Step{sysconfigFile, func() error {
			plain, err := sysconfig.Set(data, s.Build.Minor)
			if err != nil {
				return err
			}
			return d.Apply(state.Change{Path: sysconfigFile, Before: data, After: plain})
		}})
	}
	if ours {
		steps = append(steps, Step{loader, func() error { return d.Copy(savedLoader, loader) }})
	}
	if saved {
		steps = append(steps, Step{savedLoader, func() error { return d.Remove(savedLoader) }})
	}
	return append(steps, removing(d, loaderDropIn, ownLoader)...), nil
}

// MendLoader takes over a unit that starts the shell loader, and lets go of one that has been given another program.
func (openSUSE) MendLoader(d edits.Disk, program string) []Step {
	isTakenOver := d.Has(loaderDropIn)
	if !isTakenOver && !isScript(d.Roots, loader) {
		return nil
	}
	unit, _ := unitWithoutDropIn(d.Roots) // an unreadable one starts no loader
	if launch.Identify(d.Roots, unit.Program().Text, loader) != besideLoader.program {
		return removing(d, loaderDropIn, ownLoader)
	}
	if isTakenOver {
		return linkLoader(d, program)
	}
	text, refusal := besideLoader.text(d.Roots)
	if refusal.ID != "" {
		return nil
	}
	return append(linkLoader(d, program), put(d, loaderDropIn, text)...)
}

// ToLoad returns the node's path of the program that the loader runs, or "" and why nothing is selected.
func ToLoad(roots paths.Roots, env Env, ask binaries.Asker) (program string, selected version.Build, why finding.Finding) {
	l := OfLoader(roots)
	selected, why = Selected(l, roots, env)
	switch {
	case selected.Pin == "" && roots.Exists(loaderDropIn) && isScript(roots, loader): // only a stored kubelet needs another loader
		return loader, selected, why
	case selected.IsZero():
		return ImageKubelet(roots), selected, why
	case selected.Pin == "" || roots.Exists(PathOf(l, selected)):
		return PathOf(l, selected), selected, why
	}
	// The store has been deleted. The distribution may have the same version.
	own := Choose(roots).Path(selected.Minor)
	resolved, _ := roots.Resolve(own)
	if reported, _ := ask(context.Background(), resolved); reported == version.Reported(selected.Pin) {
		return own, selected, why
	}
	return PathOf(l, selected), selected, why
}
