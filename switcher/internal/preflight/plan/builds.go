package plan

import (
	"cmp"
	"fmt"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/version"
)

// pick returns the build that a requested version resolves to, and any findings about it.
func pick(n facts.Node, asked string) (version.Build, []finding.Finding) {
	want, _ := version.Parse(asked)
	k, ok := n.Kubelets.Pick(asked)
	// If the loader can start only packaged kubelets, use the package.
	if packaged, fits := n.Kubelets.Of(binaries.FromPackage).Pick(asked); fits && !n.Control.Pins {
		k = packaged
	}
	other, hasMinor := n.Kubelets.Pick(want.Minor.String())
	switch {
	case !ok && hasMinor:
		return version.Build{Minor: want.Minor}, []finding.Finding{
			finding.NotInstalled.Error(fmt.Sprintf("kubelet %s.%d is not installed; %s is %s", want.Minor, want.Patch, other.Path, cmp.Or(other.Version, other.Pin))).Plain().
				WithHint(fmt.Sprintf("add --add to download it, or ask for %s", want.Minor)),
		}
	case !ok:
		return version.Build{Minor: want.Minor}, Installed(n, version.Build{Minor: want.Minor})
	}
	found := Installed(n, k.Build())
	if want.HasPatch && k.Version == "" && k.Unasked != "" {
		found = append(found, finding.Binary.Error(k.Path+" "+k.Unasked).WithHint(fmt.Sprintf("free some memory, or ask for %s", want.Minor)))
	}
	for _, broken := range n.Kubelets {
		if found == nil && !want.HasPatch && broken.Minor == k.Minor && broken.Problem != "" {
			found = append(found, finding.Binary.Warning(fmt.Sprintf("%s %s, so kubelet %s is used", broken.Path, broken.Problem, k.Build())))
		}
	}
	return k.Build(), found
}

// AsWritten returns the build that the selection file would select if it named this minor.
func AsWritten(n facts.Node, minor version.Minor) version.Build {
	if pin := n.Written(); pin.Minor == minor && n.Control.Pins {
		return pin
	}
	return version.Build{Minor: minor}
}

// Installed checks that a build is installed and can run.
func Installed(n facts.Node, want version.Build) []finding.Finding {
	k, ok := n.Kubelets.Get(want)
	again := n.Layout.Command(distro.ReinstallKubelet, want.Minor)
	if k.Source == binaries.FromStore {
		again = "kubelet-switch add " + want.String()
	}
	switch {
	case !ok && want.Pin != "":
		return []finding.Finding{finding.NotInstalled.Error(fmt.Sprintf("kubelet %s is not in the store", want)).Plain().WithHint("get it: kubelet-switch add " + want.String())}
	case !ok:
		return []finding.Finding{finding.NotInstalled.Error(fmt.Sprintf("kubelet %s is not installed; installed: %s", want, version.Join(n.Kubelets.Minors()))).Plain().
			WithHint("install it: " + n.Layout.Command(distro.InstallKubelet, want.Minor))}
	case k.NoAnswer:
		return []finding.Finding{finding.Binary.Error(k.Path + " " + k.Problem).WithHint(binaries.BusyHint)}
	case k.Problem != "":
		return []finding.Finding{finding.Binary.Error(k.Path + " " + k.Problem).WithHint("install it again: " + again)}
	}
	return nil
}

const beginHint = "to enable switching, run: kubelet-switch install; that restarts nothing"

// Begin reports a unit that still starts the distribution's kubelet directly, without a loader.
func Begin(n facts.Node) []finding.Finding {
	if !n.Control.Own || n.Selected.IsZero() {
		return nil
	}
	return []finding.Finding{finding.Sysconfig.Info("kubelet.service starts " + n.System.Path + " itself, so no other kubelet can be selected, and updates are not guarded").Plain().WithHint(beginHint)}
}

// startable refuses a build that the unit would not start, whatever is selected.
func startable(n facts.Node, target version.Build) []finding.Finding {
	switch {
	case n.Control.Own && target != n.Selection() && n.Kubelets.Has(target):
		return []finding.Finding{finding.Sysconfig.Error(fmt.Sprintf("kubelet.service starts %s itself, so kubelet %s can't be selected", n.System.Path, target)).Plain().WithHint(beginHint)}
	case n.Control.Own:
		return Begin(n)
	case target.Pin != "" && !n.Control.Pins:
		return []finding.Finding{finding.Sysconfig.Error(fmt.Sprintf("kubelet %s is in the store, and the loader %s starts only packages", target, n.Layout.Loader())).Plain().
			WithHint("replace it with kubelet-switch's loader: kubelet-switch install")}
	}
	return nil
}

// Needed says why a stored build must not be removed, or returns "".
func Needed(n facts.Node, pin string) string {
	last, under := n.State.Reversible, n.State.Current
	_, isUpdate := n.Update()
	switch {
	case n.Unit.Process.Pin == pin:
		return "it runs"
	case n.Written().Pin == pin:
		return "it is selected"
	case under != nil && (under.Pin == pin || under.BackPin == pin):
		return "an interrupted switch needs it"
	case n.State.Verified.Stored().Pin == pin:
		return "it is the last healthy kubelet, which an undo would start"
	case isUpdate && n.System.Pin == pin:
		return "the next start needs it"
	case last != nil && cmp.Or(last.FromPin, last.FromVersion) == pin:
		return "it is the rollback target"
	}
	return ""
}
