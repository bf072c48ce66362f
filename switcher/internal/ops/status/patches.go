package status

import (
	"cmp"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// oldPatch reports a newer patch of the selected kubelet, because no update changes a selection from the store.
func oldPatch(n facts.Node) []finding.Finding {
	selected, ok := n.Kubelets.Find(n.Selected)
	if !ok || selected.Version == "" {
		return nil
	}
	for _, k := range slices.Backward(n.Kubelets) {
		order := version.Compare(k.Version, selected.Version)
		rebuilt := order == 0 && k.Source != binaries.FromStore && selected.Automatic && !k.Twin(selected)
		if k.Minor != n.Selected || k.Problem != "" || !k.IsListed() || order <= 0 && !rebuilt || isWanted(n, k) || wasJustLeft(n, k) {
			continue
		}
		use := "to move: kubelet-switch use " + version.Pinned(n.Kubelets.PinOf(k)).String()
		if k.Source == binaries.FromStore {
			return []finding.Finding{finding.Binary.Info(fmt.Sprintf("the newer patch %s is in the store, and %s is selected", plain(k.Version), plain(selected.Version))).Plain().WithHint(use)}
		}
		return []finding.Finding{finding.Binary.Warning(fmt.Sprintf("%s was updated to %s, and the node stays on its older kubelet %s", k.Path, plain(k.Version), plain(selected.Version))).Plain().WithHint(use)}
	}
	return nil
}

// wasJustLeft reports whether the last switch was a rollback from a kubelet, or was to it and was undone.
func wasJustLeft(n facts.Node, k binaries.Kubelet) bool {
	last := cmp.Or(n.State.Last, &state.Record{})
	if last.Trigger == state.RollbackTrigger && last.Outcome == state.Switched {
		return last.From == k.Minor && version.Reported(last.FromVersion) == k.Version
	}
	return last.Outcome == state.RolledBack && last.To == k.Minor && last.Version == k.Version && !last.Automatic
}

// otherThanPackaged says if the package manager has another version than the one that runs, since scanners go by the package.
func otherThanPackaged(n facts.Node) []finding.Finding {
	running, _ := n.Kubelets.Get(n.CurrentBuild())
	packaged, _ := n.Distributions(running.Build())
	if n.Running().IsZero() || running.Source != binaries.FromStore || running.Version == "" || running.Version == packaged.Version || packaged.Problem != "" {
		return nil
	}
	has := "no package has it"
	if packaged.Version != "" {
		has = "the distribution's " + packaged.Path + " is " + plain(packaged.Version)
	}
	id, hint := finding.Binary, "a scanner that goes by the installed packages does not see the kubelet that runs"
	if n.Control.Bypassed {
		id, hint = finding.Config, hint+"; nor does kubelet --version, so run: "+n.Layout.Loader()+" --version"
	}
	return []finding.Finding{id.Info("kubelet " + plain(running.Version) + " runs from the store, and " + has).Plain().WithHint(hint)}
}

// onCopy reports whether the selected kubelet is only the store's copy of a package that has been removed.
func onCopy(n facts.Node) bool {
	selected, _ := n.Kubelets.Get(n.Selection())
	_, packaged := n.Kubelets.Get(version.Build{Minor: n.Selected})
	return selected.Automatic && !packaged && n.Layout.Path(n.Selected) != n.System.Path
}

// controlFindings says how to set up kubelet-switch on this node, or what the distribution has changed since the setup.
func controlFindings(n facts.Node) []finding.Finding {
	found := plan.Begin(n)
	if n.Control.Stale.ID != "" {
		found = append(found, n.Control.Stale)
	}
	if onCopy(n) {
		found = append(found, finding.Binary.Warning(fmt.Sprintf("the package of kubelet %s was removed, so the node stays on its copy %s in the store, which gets no updates", n.Selected, plain(n.Pin))).Plain().
			WithHint("move to a kubelet that is installed: kubelet-switch list; or keep this one without a warning: kubelet-switch add "+n.Selection().String()))
	}
	if n.Control.Pins && n.System.Problem != "" {
		found = append(found, finding.Binary.Warning("the distribution's "+n.System.Path+" "+n.System.Problem).Publicly("the distribution's "+n.System.Path+" can't be used").WithHint("the node runs its own copy, and needs that one only for an uninstall"))
	}
	return found
}
